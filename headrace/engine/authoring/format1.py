"""What runs of format 1 need to be finished and rerun. Their shards are ended by `loops.draining`."""

import json
from collections.abc import Iterator

import msgspec

from headrace.core.effects import Effect
from headrace.core.errors import Fail
from headrace.core.ids import digest
from headrace.core.outages import shielded
from headrace.core.stored import Record
from headrace.engine.authoring.activity import internal_activity
from headrace.engine.runtime.instance import Instance
from headrace.engine.runtime.steps import OpenStep
from headrace.engine.values.effects import pack_effects
from headrace.engine.values.packing import Values
from headrace.state import records, state
from headrace.state.records import OWN_FAILURE, RunRecord, StepRecord

_REUSABLE = "reuse:"
_CHANGE_NOTHING = (
    "lookup",
    "get_metadata",
    "getmetadata",
    "wait_for_file",
    "validation",
    "list_files",
    "wait",
)
_SEND = ("notify", "alert", "web", "webactivity", "webhook", "azurefunctionactivity", "check_status")


class Reusable(Record):
    """What a rerun of format 1 listed, when it started, of a step of the run before it."""

    finished: bool = False
    output: str | None = None
    child: str | None = None
    key: str | None = None


@shielded
def load_reusable(run_id: str, step_id: str) -> Reusable | None:
    entry = state().get(records.partition_of(run_id), _REUSABLE + step_id)
    return msgspec.json.decode(entry.body, type=Reusable) if entry else None


async def recall(instance: Instance, step: OpenStep) -> bool:
    """In such a rerun, give a wait or a child run its listed result. Activities look for their own."""
    if instance.spec.reuse_from is None:
        return False
    found = await _recall(instance.spec.reuse_from, step.record.id)
    if found is not None:
        step.record.output, step.record.child = found
        step.record.reused = True
    return found is not None


@internal_activity
def _recall(run_id: str, step_id: str) -> tuple[str | None, str | None] | None:
    found = load_reusable(run_id, step_id)
    return (found.output, found.child) if found and found.finished else None


@internal_activity
def prepare_rerun(run_id: str, of: str, from_step: str | None) -> bool:
    """Histories have this call, which made that list. True if it is only answered now, with no list made."""
    return True


def completed_steps(run: RunRecord, values: Values, steps: list[StepRecord]) -> list[StepRecord]:
    """The records, with what a rerun goes by added as far as it can be worked out."""
    steps = list(_without_repeats(steps)) if run.spec.options.retry.count else steps
    by_scope: dict[str, list[StepRecord]] = {}
    by_position = {step.position: step for step in steps}
    for step in steps:
        by_scope.setdefault(step.position.rpartition(".")[0], []).append(step)
        if step.effects is None and step.type.lower() in (*_CHANGE_NOTHING, *_SEND):
            # Not as reads, since ADF's Lookup may also write. They are reused, as they always were.
            step.effects = pack_effects(values, [Effect("send")] if step.type.lower() in _SEND else [])
        if step.attempts and step.status != "Succeeded" and not step.key:
            listed = load_reusable(run.spec.reuse_from, step.id) if run.spec.reuse_from else None
            step.key = (listed and listed.key) or digest(run.summary.id, step.id)
    for scope, inside in by_scope.items():
        if not any(
            step.order for step in inside
        ):  # Otherwise a later version has replayed and rewritten them.
            _link(values, inside)
            _mark_escaped(inside, _has_failed(run, by_position, scope))
    return steps


def _without_repeats(steps: list[StepRecord]) -> Iterator[StepRecord]:
    """A retry began again from the first step. Of the tries of one activity, one that succeeded counts."""
    first_of: dict[str, StepRecord] = {}
    is_retried = any(step.id == digest(steps[0].id, "1") for step in steps)
    tries = [step for step in steps if "." not in step.position and step.attempts and is_retried]
    for step in tries:
        if step.id not in first_of:
            first_of |= {digest(step.id, str(number)): step for number in range(1, 100)}
    for step in steps:
        if (first := first_of.get(step.id)) is None:
            yield step
        elif first.status != "Succeeded" and step.status == "Succeeded":
            first.status, first.output, first.error = step.status, step.output, None


def _link(values: Values, steps: list[StepRecord]) -> None:
    """A step is taken to have waited for those that ended last before it started."""
    open_ends: list[StepRecord] = []
    failed: StepRecord | None = None
    for step in steps:
        ended = [each for each in open_ends if each.end is not None and each.end <= step.start]
        step.after = tuple(each.id for each in ended)
        open_ends = [each for each in open_ends if each not in ended] + [step]
        if failed and failed.error and step.follows_failure and step.status != "Skipped":
            step.handles = failed.error.step_id
        elif step.type == "alert":
            step.handles = OWN_FAILURE
        if failed and failed.error and step.handles and step.input:
            step.reports = json.dumps(failed.error.message[:40])[1:-1] in _text(values, step.input)
        failed = step if step.error and not step.handles else failed


def _text(values: Values, stored: str) -> str:
    try:
        return values.unpack_text(stored)
    except Fail:
        return ""


def _has_failed(run: RunRecord, steps: dict[str, StepRecord], scope: str) -> bool:
    if not scope:
        return run.summary.status == "Failed"
    if scope in steps:
        return steps[scope].error is not None
    loop, _, index = scope.rpartition(".")
    if loop not in steps or (items := steps[loop].items) is None:
        return False
    is_listed = any(error.index == int(index) for error in items.failures)
    return (
        is_listed or items.failed > len(items.failures) or steps[loop].status in ("InProgress", "Cancelled")
    )


def _mark_escaped(steps: list[StepRecord], has_failed: bool) -> None:
    """The failures after which only their handlers ran."""
    went_on_at = max(
        (
            step.start
            for step in steps
            if not step.handles and step.status != "Skipped" and step.type != "Fail"
        ),
        default=0,
    )
    for step in steps if has_failed else ():
        step.escaped = step.error is not None and (
            (step.end or 0) > went_on_at or step.type in ("Fail", "Item")
        )
