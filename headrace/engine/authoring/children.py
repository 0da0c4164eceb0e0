"""Child runs, waited for or not."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headrace.core.errors import Fail, Transient
from headrace.core.ids import derived_id, digest
from headrace.engine.authoring import format1
from headrace.engine.authoring.activity import internal_activity
from headrace.engine.authoring.launch import launch
from headrace.engine.authoring.project import current_project
from headrace.engine.authoring.run import Trigger
from headrace.engine.authoring.specs import make_spec
from headrace.engine.runtime.client import durable_client
from headrace.engine.runtime.instance import Instance, replay_broken
from headrace.engine.runtime.messages import OrchestrationFailed, Reply, from_wire, to_wire
from headrace.engine.runtime.scheduler import Aborted
from headrace.engine.runtime.steps import (
    OpenStep,
    Pending,
    answer_from_shard,
    pack_input,
    stop_if_asked,
    tracked,
)
from headrace.state import records
from headrace.state.records import RunSpec

if TYPE_CHECKING:
    from headrace.engine.authoring.pipeline import Pipeline

DEEPEST = 100


type Describe = Callable[[str, Any], Any]
"""Makes a step's output of a child's run id and its result, which is None unless it has succeeded."""


def run_child(
    pipeline: "Pipeline[..., Any]", given: dict[str, Any], describe: Describe | None = None
) -> Pending[Any]:
    async def start(instance: Instance, place: str) -> Any:
        with _open(instance, pipeline, given, place, "run") as step:
            if spec := await _spec_unless_reused(instance, step, pipeline, given, waited_for=True):
                try:
                    await _run_and_wait(instance, step, spec)
                except Fail as failure:
                    if describe:
                        failure.output = describe(_child_id(instance, step), None)
                        step.set_output(failure.output)
                    raise
                if describe:
                    result = instance.values.unpack(step.record.output or "null")
                    step.set_output(
                        describe(_child_id(instance, step), result), secret=spec.options.secret_output
                    )
            return instance.values.unpack(step.record.output or "null")

    return tracked(pipeline.name, start)


def start_child(
    pipeline: "Pipeline[..., Any]", given: dict[str, Any], describe: Describe | None = None
) -> Pending[str]:
    async def start(instance: Instance, place: str) -> str:
        with _open(instance, pipeline, given, place, "start") as step:
            if spec := await _spec_unless_reused(instance, step, pipeline, given, waited_for=False):
                # A start that was cut off may have happened, and an id starts only once.
                step.record.key = (step.earlier and step.earlier.key) or _child_id(instance, step)
                # Not a sub-orchestration: Durable keeps a parent open until those have ended.
                step.record.child = await _start_run(step.record.key, to_wire(spec))
                step.set_output(describe(step.record.child, None) if describe else step.record.child)
            return str(step.record.child)

    return tracked(pipeline.name, start)


@internal_activity
def _start_run(run_id: str, spec: dict[str, Any]) -> str:
    launch(durable_client(), run_id, from_wire(spec, RunSpec))
    return run_id


def _open(
    instance: Instance, pipeline: "Pipeline[..., Any]", given: dict[str, Any], place: str, how: str
) -> OpenStep:
    options = pipeline.chosen
    has_secret = any(parameter.secret and parameter.name in given for parameter in pipeline.parameters)
    text, stored = pack_input(instance, given, options.secret_input or has_secret)
    return OpenStep(
        instance, options.name, options.type, place, identity=how + pipeline.name + text, input=stored
    )


def _child_id(instance: Instance, step: OpenStep) -> str:
    return derived_id(instance.salt, step.record.id)


async def _spec_unless_reused(
    instance: Instance,
    step: OpenStep,
    pipeline: "Pipeline[..., Any]",
    given: dict[str, Any],
    *,
    waited_for: bool,
) -> RunSpec | None:
    """What the child starts with, or None if the step has its outcome from an earlier run."""
    if instance.rehearsal:
        spec = _spec(instance, step, pipeline, given, waited_for=waited_for)
        await instance.rehearsal.child(step, pipeline.chosen, spec)
    if await step.recall() or await format1.recall(instance, step):
        return None
    spec = _spec(instance, step, pipeline, given, waited_for=waited_for)
    step.goes_live()
    return spec


def _spec(
    instance: Instance,
    step: OpenStep,
    pipeline: "Pipeline[..., Any]",
    given: dict[str, Any],
    *,
    waited_for: bool,
) -> RunSpec:
    parent, pipeline = instance.spec, current_project().stand_ins.child(pipeline)
    if waited_for and parent.depth >= DEEPEST:
        raise Fail(
            f"Child runs are nested over {DEEPEST} deep at {step.place}. Does it call itself?",
            "TooDeep",
        )
    trigger = Trigger("PipelineActivity", parent.pipeline, instance.scheduler.seen_now)
    spec = make_spec(
        pipeline,
        pipeline.check(given),
        trigger,
        instance.values,
        factory=parent.factory,
        seed=step.record.id,
        salt=digest(instance.salt, step.record.id, "child"),
        created=instance.seconds,
    )
    spec.parent, spec.parent_pipeline, spec.waited_for = instance.run_id, parent.pipeline, waited_for
    spec.parent_seen_as, spec.secrets = parent.seen_as, instance.values.inheritance()
    if waited_for:
        spec.depth, spec.reuse_from = parent.depth + 1, parent.reuse_from
        spec.lineage, spec.repair = parent.lineage, parent.repair
        spec.plan = instance.scope.plan.ref if instance.scope.plan else None
        if earlier := step.earlier:
            spec.seen_as, spec.seed = earlier.child_seen_as, earlier.child_seed or spec.seed
        spec.alerted_above = spec.alert is not None and spec.alert == parent.alert
    return spec


async def _run_and_wait(instance: Instance, step: OpenStep, spec: RunSpec) -> None:
    record = step.record
    record.child = child_id = _child_id(instance, step)
    step.changed()
    instance.journal.note_link(records.CHILD + child_id)
    instance.scheduler.check_alive()
    reply = await answer_from_shard(instance, child_id) or await _reply_of(instance, step, child_id, spec)
    if reply.error is not None:
        stop_if_asked(reply.error, record.name)
        failure = (Transient if reply.error.transient else Fail)(reply.error.message, reply.error.code)
        failure.is_redacted = True
        raise failure
    record.output = reply.output


async def _reply_of(instance: Instance, step: OpenStep, child_id: str, spec: RunSpec) -> Reply:
    record = step.record
    ended = instance.start_child(spec.function, child_id, to_wire(spec))
    instance.note_action(record.name, step.place, len(spec.arguments) + len(spec.definition or "") + 1000)
    try:
        durable = await ended
    except Aborted:
        instance.cancel_child(child_id)
        raise
    if durable.is_failed:
        return Reply(error=OrchestrationFailed.read(durable.get_exception().details.message))
    reply = from_wire(durable.get_result(), Reply)
    if reply.step_id != spec.seed and instance.checks_ids:
        raise replay_broken(
            f"At {step.place} the child run '{record.name}' now has other arguments.", record.name
        )
    return reply
