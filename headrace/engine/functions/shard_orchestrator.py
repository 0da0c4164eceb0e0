"""The orchestrator function of a shard: some of a loop's items, on a copy of its function."""

from typing import Any

from durabletask import task

from headrace.core import outages
from headrace.engine.authoring.project import current_project
from headrace.engine.loops import bodies, outcome
from headrace.engine.loops.bodies import Unpacked
from headrace.engine.loops.draining import drain
from headrace.engine.loops.job import Job
from headrace.engine.loops.outcome import Outcome
from headrace.engine.loops.runner import LIMIT_EVENT, Runner
from headrace.engine.reruns.plan import open_plan
from headrace.engine.runtime.instance import Fatal, Instance, Orchestration, Scope
from headrace.engine.runtime.messages import Reply, Shard, from_wire, to_wire
from headrace.engine.runtime.recall import ShardLog
from headrace.engine.runtime.steps import error_of


def shard_orchestrator(context: task.OrchestrationContext, message: Any) -> Orchestration:
    shard = from_wire(message, Shard)
    instance, loop = Instance(context, shard.run_id, shard.spec), shard.loop
    if (unpacked := _unpacked(instance, shard)) is not None:
        scope = Scope(loop.position, loop.id, loop.place)
        return (yield from instance.drive(_run(instance, shard, unpacked), scope, lambda _: None))
    if (reply := drain(instance, shard)) is None:
        yield task.CompletableTask()  # The next turn starts from the top.
    assert reply is not None
    return to_wire(reply)


def _unpacked(instance: Instance, shard: Shard) -> Unpacked | None:
    """None unless today's code is the code that the shard was started for."""
    if not shard.code:
        return None
    values, role = instance.values, outages.running.set("step")  # So that it waits for a store that is down.
    try:
        if shard.secrets:
            values.absorb(values.unpack(shard.secrets))
        unpacked = bodies.unpack(values, shard.work, shard.code, current_project(), exclusive=shard.exclusive)
        return unpacked if bodies.code_of(unpacked.function, shard.spec.pipeline) == shard.code else None
    except Exception:  # Unpickling can raise anything.
        return None
    finally:
        outages.running.reset(role)


async def _run(instance: Instance, shard: Shard, unpacked: Unpacked) -> dict[str, Any]:
    loop, values = shard.loop, instance.values
    log = instance.log = ShardLog()
    plan = open_plan(values, shard.spec, loop.plan, loop.id) if loop.plan else None
    job = Job(instance, loop, unpacked.function, unpacked.items, plan, unpacked=unpacked)
    runner = Runner(job, unpacked.items, first=shard.first, limit=shard.limit, most_here=loop.leaf)
    if shard.report:
        runner.report = lambda busy: instance.context.send_event(
            shard.parent, instance.context.instance_id, data=busy
        )
    instance.scheduler.listen(LIMIT_EVENT, runner.set_limit)
    work = await instance.until_done_or_cancelled(runner.run())
    if isinstance(work.error, Exception):
        error = error_of(work.error)
        raise Fatal(error.code, error.message, loop.name)

    changed = job.changed_inside or unpacked.changed()
    # A call that was not awaited is for the parent to await, or to complain of.
    is_exact = not (changed or job.hands_back or instance.unawaited)
    ended = Outcome(
        started=runner.started,
        log=outcome.stored_log(values, log),
        results=unpacked.stored_results(runner.results) if is_exact else None,
        errors=runner.errors,
        changed=changed,
        has_ended=log.is_complete and not job.has_loose_ends,
    )
    output = outcome.stored_outcome(values, ended)
    return to_wire(Reply(step_id=loop.id, output=output, run_stopped=instance.heard_of_stop))
