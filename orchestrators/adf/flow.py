"""Runs a list of activities by their dependencies, and decides its outcome."""

from collections import Counter
from dataclasses import replace
from typing import Any

from headrace.adf.graph import Activity, Block
from headrace.core.errors import Fail, StepFailed
from headrace.engine.authoring.flow import gather
from headrace.engine.runtime import running
from headrace.engine.runtime.scheduler import Trail
from headrace.engine.runtime.steps import TIMED_OUT, named_step
from orchestrators.adf.activity_types import control_for
from orchestrators.adf.frame import Cause, Frame, Outcome
from orchestrators.adf.steps import run_as_step

_FAILED = ("Failed", "TimedOut")


async def run_block(frame: Frame, block: Block) -> Outcome | None:
    """Run every activity that its parents allow, side by side where it can. Gives what failed the list."""
    ended: dict[Activity, Outcome] = {}
    trails: dict[Activity, Trail] = {}
    handled: dict[Activity, StepFailed] = {}
    """The failure that an activity ran because of, or would not have run without."""
    earlier: dict[Activity, StepFailed] = {}
    """A failure before an activity that it would have run either way."""
    waiting = Counter(child for activity in block for child in activity.children)
    outer = running.branch().handling, running.branch().after_failure

    def note_failures(activity: Activity) -> None:
        for parent, statuses in activity.parents:
            has_failed = _status(parent, ended[parent]) in _FAILED
            failure = ended[parent].failure(ended[parent].message) if has_failed else earlier.get(parent)
            if failure and "Succeeded" not in statuses:
                handled[activity] = failure
            elif parent in handled:
                handled.setdefault(activity, handled[parent])
            if failure:
                earlier.setdefault(activity, failure)

    async def run_from(ready: list[Activity]) -> None:
        branch = running.branch()
        while len(ready) == 1:
            activity = ready.pop()
            allowed = all(_status(parent, ended[parent]) in statuses for parent, statuses in activity.parents)
            note_failures(activity)
            branch.follow([trails[parent] for parent, _ in activity.parents])
            branch.handling, branch.after_failure = (
                handled.get(activity, outer[0]),
                earlier.get(activity, outer[1]),
            )
            ended[activity] = frame.outcomes[activity.key] = await _run(frame, activity, allowed)
            branch.handling, branch.after_failure = outer
            trails[activity] = Trail(branch.after, branch.clock)
            waiting.subtract(activity.children)
            ready = [child for child in activity.children if not waiting[child]]
        if ready:
            await gather(*(run_from([activity]) for activity in ready))

    await run_from([activity for activity in block if not activity.parents])
    running.branch().follow([trails[activity] for activity in block if not activity.children])
    deciding = _deciding_failures(block, ended)
    if not deciding:
        return None
    causes = (
        ended[each].cause for each in _with_ancestors(deciding) if _status(each, ended[each]) in _FAILED
    )
    return replace(ended[deciding[0]], with_failures=tuple(cause.step_id for cause in causes if cause))


def _with_ancestors(activities: list[Activity]) -> list[Activity]:
    found = list(activities)
    for activity in found:
        found += (
            parent
            for parent in dict.fromkeys(parent for parent, _ in activity.parents)
            if parent not in found
        )
    return found


def _status(activity: Activity, outcome: Outcome) -> str:
    return activity.inactive if outcome.status == "Inactive" and activity.inactive else outcome.status


def _deciding_failures(block: Block, ended: dict[Activity, Outcome]) -> list[Activity]:
    """ADF judges by the leaves, and in place of a skipped one by its parents."""
    judged = {activity for activity in block if not activity.children}
    pending = list(judged)
    while pending:
        if _status(activity := pending.pop(), ended[activity]) == "Skipped":
            pending += (parents := {parent for parent, _ in activity.parents} - judged)
            judged |= parents
    return [
        activity
        for activity, each in ended.items()
        if activity in judged and _status(activity, each) in _FAILED
    ]


async def _run(frame: Frame, activity: Activity, allowed: bool) -> Outcome:
    name, kind = activity.name, activity.type
    if not allowed or activity.inactive:
        with named_step(name, kind) as step:
            step.set_status("Inactive" if allowed else "Skipped")
        return Outcome(name, kind, step.record.status, message="It is inactive, and marked as failed.")
    start = frame.run.now
    try:
        output = await _recorded(frame, activity)
    except StepFailed as failed:
        cause = Cause(failed.step, failed.step_id, failed.code)
        status = "TimedOut" if failed.code == TIMED_OUT and failed.step == name else "Failed"
        return Outcome(name, kind, status, failed.output or {}, failed.message, cause, start, frame.run.now)
    return Outcome(name, kind, "Succeeded", output, start=start, end=frame.run.now)


async def _recorded(frame: Frame, activity: Activity) -> Any:
    try:
        return await (control_for(activity) or run_as_step)(frame, activity)
    except Fail as failure:
        early = failure
    with named_step(activity.name, activity.type):
        raise early


def inner_failure(failed: Outcome) -> StepFailed:
    """How a container fails."""
    return failed.failure(inner_message(failed.name, failed.message))


def inner_message(name: str, message: str) -> str:
    """Nested containers name only the innermost activity."""
    lead = "Activity failed because an inner activity failed; Inner activity name:"
    return message if message.startswith(lead) else f"{lead} {name}, Error: {message}"
