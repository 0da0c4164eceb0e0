"""Ends a shard whose function has been edited, or cannot be restored, without running any of its code.

It starts nothing more, waits for the answers that its history is still owed, and hands all of it back.
Its parent has the function as it is now, and goes on from there.
"""

import json
from dataclasses import dataclass

import msgspec

from headrace.core import codec, outages
from headrace.engine.loops import outcome, sizes
from headrace.engine.loops.outcome import Outcome
from headrace.engine.runtime import sdk
from headrace.engine.runtime.instance import Instance
from headrace.engine.runtime.messages import CANCEL_EVENT, OrchestrationFailed, Reply, Shard, StepRequest
from headrace.engine.runtime.recall import ShardLog, reply_key
from headrace.engine.runtime.steps import TIMED_OUT, shortened
from headrace.state.records import Error


@dataclass
class _Asked:
    """An activity call, a child run or an inner shard."""

    call: StepRequest | None = None
    instance_id: str = ""
    shard: Shard | None = None
    reply: Reply | None = None
    has_failed: bool = False


def drain(instance: Instance, shard: Shard) -> Reply | None:
    """Take one turn. None while there is more to wait for."""
    events = sdk.take_over_history(instance.context)
    asked = _asked_in(events)
    is_cancelled = any(event.eventRaised.name == CANCEL_EVENT for event in events)
    if waiting := [each for each in asked if each.reply is None]:
        told = {event.eventSent.instanceId for event in events if event.eventSent.name == CANCEL_EVENT}
        for each in waiting:
            if is_cancelled and each.instance_id and each.instance_id not in told:
                instance.context.send_event(each.instance_id, CANCEL_EVENT)
        return None
    for each in asked:
        if each.shard and each.has_failed and each.reply and each.reply.error:
            raise OrchestrationFailed(each.reply.error)
    is_stopped = any(each.reply and each.reply.run_stopped for each in asked)
    role = outages.running.set("step")  # So that it waits for a store that is down.
    try:
        handed = (
            None
            if is_cancelled
            else outcome.stored_outcome(instance.values, _outcome(instance, shard, asked))
        )
    finally:
        outages.running.reset(role)
    return Reply(step_id=shard.loop.id, output=handed, run_stopped=is_stopped)


def _asked_in(events: list[sdk.pb.HistoryEvent]) -> list[_Asked]:
    asked: dict[int, _Asked] = {}
    now = 0.0
    for event in events:
        match kind := event.WhichOneof("eventType"):
            case "orchestratorStarted":
                now = event.timestamp.ToMicroseconds() / 1e6
            case "taskScheduled":
                asked[event.eventId] = _Asked(
                    msgspec.json.decode(event.taskScheduled.input.value, type=StepRequest)
                )
            case "subOrchestrationInstanceCreated":
                created = event.subOrchestrationInstanceCreated
                asked[event.eventId] = each = _Asked(instance_id=created.instanceId)
                if created.name == sizes.SHARD_FUNCTION:
                    each.shard = msgspec.json.decode(created.input.value, type=Shard)
            case "taskCompleted" | "subOrchestrationInstanceCompleted":
                done = getattr(event, kind)
                _answer(asked[done.taskScheduledId], msgspec.json.decode(done.result.value, type=Reply), now)
            case "taskFailed" | "subOrchestrationInstanceFailed":
                failed = getattr(event, kind)
                each = asked[failed.taskScheduledId]
                error = OrchestrationFailed.read(shortened(failed.failureDetails.errorMessage))
                error.transient, each.has_failed = each.call is not None, True
                _answer(each, Reply(error=error), now)
    for each in asked.values():
        _answer(each, None, now)
    return list(asked.values())


def _answer(asked: _Asked, reply: Reply | None, now: float) -> None:
    """The first answer counts, and a step's timeout is one."""
    call = asked.call
    if asked.reply is None and call and call.deadline is not None and now >= call.deadline:
        message = f"'{call.name}' did not finish within {call.deadline - call.queued:g} s."
        reply = Reply(error=Error(code=TIMED_OUT, message=message))
    asked.reply = asked.reply or reply


def _outcome(instance: Instance, shard: Shard, asked: list[_Asked]) -> Outcome:
    loop, log = shard.loop, ShardLog(is_complete=False)
    steps = outcome.recorded_steps(instance, loop, shard.first, shard.count or _count_in(instance, shard))
    for each in asked:
        assert each.reply is not None
        if each.shard is None:
            key = reply_key(each.call.step_id, each.call.attempt) if each.call else each.instance_id
            if not (each.call and each.call.internal):  # Bookkeeping is done again, to name the new listener.
                log.replies[key] = each.reply
        elif each.reply.output is not None:
            inner = outcome.load_outcome(instance.values, each.reply.output)
            if isinstance(inner, Outcome):
                log.inner.append(inner.log)
            if each.shard.exclusive:
                log.barriers += outcome.barriers_of(each.shard.loop, each.shard.first, inner.started)
    inner_logs = outcome.playback_of(instance.values, log)
    log.steps = [step for step in steps if inner_logs.step(step.position) is None]
    stored = outcome.stored_log(instance.values, log)
    started = outcome.playback_of(instance.values, log).started(loop.position)
    return Outcome(started=max(started - shard.first, 0), log=stored, has_ended=False)


def _count_in(instance: Instance, shard: Shard) -> int:
    """Format 1 has the items among its variables, and no count."""
    _, contents, number, _ = instance.values.unpack(shard.work)
    items = json.loads(contents[number])
    return len(items if isinstance(items, list) else codec.decode(contents[number]))
