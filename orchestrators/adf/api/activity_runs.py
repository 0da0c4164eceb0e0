"""A run's steps as ADF's activity runs: a flat list, with a record for each iteration and each attempt."""

import json
import re
from collections.abc import Iterator
from itertools import dropwhile
from typing import Any, NamedTuple

import azure.functions as func

from headrace.adf.definitions import at
from headrace.api.routing import json_object
from headrace.core.ids import derived_id
from headrace.engine.runtime.steps import TIMED_OUT
from headrace.engine.values.packing import Values
from headrace.runs import control, views
from headrace.state import LAST, records
from headrace.state.records import Error, RunRecord, StepRecord
from headrace.state.stopping import Aftermath
from orchestrators.adf.api.queries import Field, Query, answer, bad_token
from orchestrators.adf.api.requests import ApiRequest
from orchestrators.adf.api.runs import pipeline_name

IN_A_PAGE = 1000
LARGEST_VALUE = 4 * 2**20
"""The most that an activity gives in ADF."""

_BYTES_IN_A_PAGE = 16 * 2**20
_ADF_TYPES = {
    "copy": "Copy",
    "lookup": "Lookup",
    "get_metadata": "GetMetadata",
    "delete": "Delete",
    "web": "WebActivity",
    "webhook": "WebHook",
    "sql": "Script",
    "wait_for_file": "Validation",
}
_ADF_FIELDS = {"duration": "copyDuration", "content_md5": "contentMD5", "rows_affected": "recordsAffected"}


class _Try(NamedTuple):
    step: StepRecord
    number: int
    is_last: bool
    status: str
    start: float
    end: float | None
    error: Error | None

    @property
    def type(self) -> str:
        return _ADF_TYPES.get(self.step.type, self.step.type)

    @property
    def token(self) -> str:
        return f"{self.step.position}+{self.number}"


_FIELDS: dict[str, Field[_Try]] = {
    "ActivityName": lambda tried: tried.step.name,
    "ActivityType": lambda tried: tried.type,
    "Status": lambda tried: tried.status,
    "ActivityRunStart": lambda tried: tried.start,
    "ActivityRunEnd": lambda tried: tried.end,
}


def query_activity_runs(call: ApiRequest) -> func.HttpResponse:
    run = control.current_run(call.client, call.name)
    query = Query(json_object(call.request), _FIELDS, lambda tried: tried.end or tried.start)
    if not (token := re.fullmatch(r"([0-9.]{0,480})\+([0-9]{1,9})", query.token or "+0")):
        raise bad_token()
    position, number = token[1], int(token[2])
    tries: Iterator[_Try] = filter(query.keeps, _tries(run, "" if query.order else position))
    if query.order:
        ordered = query.in_order(tries)
        if query.token and all(tried.token != query.token for tried in ordered):
            raise bad_token()
        tries = dropwhile(lambda tried: query.token not in ("", tried.token), ordered)
    else:
        tries = dropwhile(lambda tried: tried.step.position == position and tried.number < number, tries)
    values, page, size = Values(run.spec.group), list[dict[str, Any]](), 0
    for tried in tries:
        if len(page) == IN_A_PAGE or size > _BYTES_IN_A_PAGE:
            return answer(page, tried.token)
        page.append(_view(call, run, tried, values))
        size += len(json.dumps(page[-1]))
    return answer(page, None)


def _tries(run: RunRecord, start: str) -> Iterator[_Try]:
    inside_activity = LAST
    for step in map(Aftermath(run).of, records.load_steps(run.summary.id, start)):
        # The parts of a large copy, say, whose counters are in the copy's own already.
        if step.position.startswith(inside_activity):
            continue
        if step.status == "Skipped":  # ADF lists only what ran.
            continue
        if step.attempts:
            inside_activity = f"{step.position}."
        earlier = step.attempts[:-1]
        for number, attempt in enumerate(earlier):
            status = "TimedOut" if attempt.error and attempt.error.code == TIMED_OUT else "Failed"
            yield _Try(step, number, False, status, attempt.queued, attempt.ended, attempt.error)
        began = step.attempts[-1].queued if earlier else step.start
        status = "Canceling" if step.status == "Stopping" else step.status
        yield _Try(step, len(earlier), True, status, began, step.end, step.error)


def _view(call: ApiRequest, run: RunRecord, tried: _Try, values: Values) -> dict[str, Any]:
    step, error = tried.step, tried.error
    shown = views.step_view(step, values, largest=LARGEST_VALUE)
    is_code = run.spec.definition is None
    task = None if is_code else at(shown["input"], "task")
    output = shown["output"] if tried.is_last else None
    return {
        "pipelineName": pipeline_name(run.summary.pipeline, call.factory),
        "pipelineRunId": run.summary.id,
        "activityName": step.name,
        "activityType": tried.type,
        "activityRunId": derived_id(run.summary.id, tried.token),
        "linkedServiceName": at(task, "linked_service", "name") or "",
        "status": tried.status,
        "activityRunStart": views.iso(tried.start),
        "activityRunEnd": views.iso(tried.end),
        "durationInMs": None if tried.end is None else round((tried.end - tried.start) * 1000),
        "retryAttempt": tried.number or None,
        "input": at(task, "properties") if task else shown["input"],
        "output": _in_adf_words(step, output) if is_code else output,
        # ADF fills it with empty texts where nothing went wrong.
        "error": {
            "errorCode": error.code if error else "",
            "message": error.message if error else "",
            "failureType": "UserError" if error else "",
            "target": step.name,
        },
    }


def _in_adf_words(step: StepRecord, output: Any) -> Any:
    """The output of a built-in step in Python, under the names that ADF's activity gives it."""
    if step.child:
        return {"pipelineRunId": step.child, "pipelineReturnValue": output}
    if step.type == "lookup" and isinstance(output, list):
        return {"count": len(output), "value": output}
    if step.type in ("copy", "get_metadata", "delete", "sql", "wait_for_file") and isinstance(output, dict):
        return {_ADF_FIELDS.get(name) or views.camel(name): value for name, value in output.items()}
    return output
