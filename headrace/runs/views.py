"""Run records as the HTTP API and the command line show them."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any, cast

from headrace.core import codec
from headrace.core.errors import Fail
from headrace.engine.authoring.pipeline import Definition
from headrace.engine.values.packing import LARGEST, Values
from headrace.runs import responses
from headrace.runs.volumes import READ_FROM_LARGE_OUTPUTS, volume_of
from headrace.state import LAST, records
from headrace.state.records import Attempt, Error, RunRecord, RunSummary, StepRecord
from headrace.state.stopping import Aftermath

STEPS_IN_A_PAGE = 500
LARGEST_LISTED_LOOP = 100
LARGEST_LISTED_VALUE = 100_000
_WORTH_A_NEW_QUERY = 100
_SHOWN_OF_TRIGGER = ("type", "name", "time", "scheduled_time", "window_start", "window_end", "file")

type View = dict[str, Any]


def iso(seconds: float | None) -> str | None:
    return None if seconds is None else _iso(seconds)


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _times(start: float | None, end: float | None) -> responses.Times:
    duration = None if start is None or end is None else round((end - start) * 1000, 3)
    return {"startTime": iso(start), "endTime": iso(end), "durationMs": duration}


def _error_view(error: Error) -> responses.RunError:
    view = responses.RunError(code=error.code, message=error.message, step=error.step)
    return view if error.index is None else {**view, "item": error.index}


def summary_view(run: RunSummary) -> responses.RunSummary:
    return {
        "runId": run.id,
        "pipeline": run.pipeline,
        "status": cast(responses.RunStatus, run.status),
        "error": _error_view(run.error) if run.error else None,
        "trigger": {"type": run.trigger_type, "name": run.trigger},
        "createdTime": _iso(run.created),
        **_times(run.start, run.end),
        "parentRunId": run.parent,
        "rerunOf": run.rerun_of,
    }


def run_view(run: RunRecord, *, with_steps: bool = True) -> responses.Run:
    """The run with the first page of its steps."""
    values = Values(run.spec.group)
    trigger = codec.as_plain_json(run.spec.trigger)
    shown = {camel(name): trigger[name] for name in _SHOWN_OF_TRIGGER if trigger.get(name) is not None}
    view: responses.Run = {
        **summary_view(run.summary),  # type: ignore[typeddict-item]  # The steps are added below.
        "trigger": cast(responses.RunTrigger, shown),
        "kind": "code" if run.spec.definition is None else "json",
        "parentPipeline": run.spec.parent_pipeline,
        "parameters": _shown(values, run.spec.arguments, LARGEST_LISTED_VALUE),
        "output": _shown(values, run.output, LARGEST if with_steps else LARGEST_LISTED_VALUE),
    }
    return {**view, **steps_page(run, limit=STEPS_IN_A_PAGE)} if with_steps else view


def graph_view(run: RunRecord) -> responses.Graph:
    """The activities of a JSON pipeline and their dependencies, as they were when the run started."""
    stored = run.spec.definition
    definition: Definition | None = Values(run.spec.group).unpack(stored) if stored else None
    if definition is None or (graph := definition.graph()) is None:
        raise Fail(f"'{run.spec.pipeline}' is written in Python, so it has no graph.", "GraphNotFound")
    return cast(responses.Graph, graph)


def steps_page(
    run: RunRecord,
    *,
    under: str = "",
    start: str = "",
    failed: bool = False,
    outline: bool = False,
    limit: int = STEPS_IN_A_PAGE,
) -> responses.Steps:
    """Steps in the order of their starting, each followed by its inner steps.

    A long loop is listed without them: ask for the steps `under` its position. `nextSteps` is the
    `start` of the next page. An `outline` treats every loop so, and has no inputs or outputs.
    """
    prefix = f"{under}." if under else ""
    start, end = max(start, prefix), prefix + LAST
    if failed and not outline:
        steps = records.load_steps(run.summary.id, start, end, failed=True)
    else:
        steps = visible_steps(run, start, end, failed=failed, outline=outline)
    page = list(islice(steps, limit + 1))
    following = page.pop().position if len(page) > limit else None
    values = Values(run.spec.group)
    page = list(map(Aftermath(run).of, page))
    return {"steps": [step_view(step, values, outline=outline) for step in page], "nextSteps": following}


def visible_steps(
    run: RunRecord, start: str, end: str, *, failed: bool = False, outline: bool = False
) -> Iterator[StepRecord]:
    """The steps that are not inside a collapsed loop."""
    hidden, passed_over = LAST, 0
    while True:
        for step in records.load_steps(run.summary.id, start, end, failed=failed):
            if not step.position.startswith(hidden):
                yield step
                if _is_collapsed(step, outline):
                    hidden, passed_over = f"{step.position}.", 0
            elif (passed_over := passed_over + 1) > _WORTH_A_NEW_QUERY:
                start = hidden + LAST
                break
        else:
            return


def _is_collapsed(step: StepRecord, outline: bool) -> bool:
    if (items := step.items) is None:
        return False
    if items.total is None:  # It may have more to come.
        return outline or items.succeeded + items.failed >= LARGEST_LISTED_LOOP
    return outline or items.total > LARGEST_LISTED_LOOP


def whole_step(run: RunRecord, position: str, *, largest: int = LARGEST) -> responses.Step:
    """One step, with its input and output up to `largest` bytes each."""
    for step in records.load_steps(run.summary.id, position, position + " "):
        return step_view(Aftermath(run).of(step), Values(run.spec.group), largest=largest)
    raise Fail(f"The run {run.summary.id} has no step at {position[:100]!r}.", "StepNotFound")


def step_view(
    step: StepRecord,
    values: Values,
    *,
    largest: int = LARGEST_LISTED_VALUE,
    outline: bool = False,
) -> responses.Step:
    """`step` is as `Aftermath.of` gives it."""
    wants_output = not outline or step.type.lower() in READ_FROM_LARGE_OUTPUTS
    output = _shown(values, step.output, largest if wants_output else 0)
    view: responses.Step = {
        "name": step.name,
        "type": step.type,
        "status": step.status,
        "input": None if outline else _shown(values, step.input, largest),
        "output": output,
        "error": _error_view(step.error) if step.error else None,
        "position": step.position,
        **_times(step.start, step.end),  # type: ignore[typeddict-item]  # The items are added below.
        "attempts": [_attempt_view(attempt) for attempt in step.attempts],
        "item": step.item,
        "childRunId": step.child,
        "reused": step.reused,
        "volume": volume_of(step.type, output),
    }
    if outline:
        del view["input"], view["output"]
    if items := step.items:
        view["items"] = {
            "total": items.total,
            "succeeded": items.succeeded,
            "failed": items.failed,
            "inPlace": items.in_place,
            "firstFailures": [_error_view(error) for error in items.failures],
            "collapsed": _is_collapsed(step, outline),
        }
    return view


def _attempt_view(attempt: Attempt) -> responses.Attempt:
    return {
        "queuedTime": _iso(attempt.queued),
        **_times(attempt.started, attempt.ended),
        "error": _error_view(attempt.error) if attempt.error else None,
    }


def _shown(values: Values, stored: str | None, largest: int) -> Any:
    try:
        return None if stored is None else values.show(stored, largest=largest)
    except Fail as error:  # One value that is gone should not hide the rest of the record.
        return {"omitted": error.message}


def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)
