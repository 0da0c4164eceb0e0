"""The OpenAPI description of the API."""

from typing import Any

import azure.functions as func

from headrace.api import runs
from headrace.api.rerun_schemas import RERUN_SCHEMAS
from headrace.api.routing import Route, json_response
from headrace.api.schemas import FLAG, SCHEMAS, TEXT, TIME, Schema, about, record, ref
from headrace.engine.runtime.client import Client
from headrace.engine.values.packing import LARGEST
from headrace.runs import listing, views

type Part = dict[str, Any]

_OBJECT: Schema = {"type": "object"}


def get_openapi(_request: func.HttpRequest, _: Client) -> func.HttpResponse:
    return json_response(description())


def description() -> Part:
    key = {"type": "apiKey", "in": "header", "name": "x-functions-key"}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Headrace",
            "version": "1",
            "description": "Start, watch and repair pipeline runs. Answers may gain fields.",
        },
        "servers": [{"url": "/api"}],
        "security": [{"key": []}],
        "paths": {**_starting(), **_reading(), **_controlling()},
        "components": {
            "schemas": SCHEMAS | RERUN_SCHEMAS,
            "securitySchemes": {
                "key": about(key, "On Azure a host key; on the local host, HEADRACE_KEY if it is set."),
                "adminKey": about(key, "On Azure the _master key; on the local host, HEADRACE_ADMIN_KEY."),
            },
        },
    }


def _starting() -> Part:
    start = _operation(
        "startRun",
        "Start a run",
        "Accepted",
        _parameter("name", "path", TEXT, "The pipeline, in any letter case."),
        _parameter("Idempotency-Key", "header", TEXT, "A repeat with the same key gives the same run."),
        body=about(_OBJECT, "The pipeline's parameters, by name."),
        refusals={
            404: "There is no such pipeline.",
            409: "The Idempotency-Key was used with other parameters.",
            413: "The body is too large.",
            422: "The pipeline cannot be loaded.",
        },
    )
    return {
        "/pipelines": {"get": _operation("listPipelines", "List the pipelines", "Pipelines")},
        "/pipelines/{name}/runs": {"post": start},
        "/triggers": {"get": _operation("listTriggers", "List the triggers", "Triggers")},
        "/openapi.json": {"get": _operation("getOpenApi", "Get this description", _OBJECT)},
    }


def _reading() -> Part:
    listed = _operation(
        "listRuns",
        "List runs, newest first",
        "Runs",
        _query("pipeline", TEXT, "The pipeline's name."),
        _query("status", TEXT, f"Any of {', '.join(listing.STATUSES)}, joined by commas."),
        _query("trigger", TEXT, "The trigger's name: Manual, or for a child run its parent pipeline."),
        _query("since", TIME, "Created at or after this time."),
        _query("until", TIME, "Created before this time."),
        _query("rerunOf", TEXT, "Only the reruns of this run."),
        _query("start", TEXT, "The `next` of the page before."),
        _query("limit", _count(1, listing.MOST_IN_A_PAGE, listing.RUNS_IN_A_PAGE), "The page's size."),
    )
    run = _of_run(
        "getRun",
        "Get a run, with the first page of its steps",
        "Run",
        _query("wait", _count(0, runs.LONGEST_WAIT, 0), "Wait up to this many seconds for the run to end."),
        _query("steps", {**FLAG, "default": True}, "False leaves out the steps, and a large output."),
    )
    steps = _of_run(
        "listSteps",
        "List a run's steps",
        "Steps",
        _query("under", TEXT, "Only the steps inside the step at this position."),
        _query("start", TEXT, "The `nextSteps` of the page before."),
        _query("failed", FLAG, "Only the steps that failed or timed out."),
        _query("outline", FLAG, "Collapse every loop, and leave out inputs and outputs."),
        _query("limit", _count(1, views.STEPS_IN_A_PAGE, views.STEPS_IN_A_PAGE), "The page's size."),
    )
    step = _of_run(
        "getStep",
        "Get a step, with its whole input and output",
        "Step",
        _parameter("position", "path", TEXT, "The step's position."),
        _query("largest", _count(1, LARGEST, LARGEST), "Omit a large value of more bytes than this."),
    )
    return {
        "/runs": {"get": listed},
        "/runs/{runId}": {"get": run},
        "/runs/{runId}/steps": {"get": steps},
        "/runs/{runId}/steps/{position}": {"get": step},
        "/runs/{runId}/cause": {"get": _of_run("getCause", "Trace a failed run to its cause", "Cause")},
        "/runs/{runId}/graph": {"get": _of_run("getGraph", "Get a JSON pipeline's dependencies", "Graph")},
    }


def _controlling() -> Part:
    cancel = _of_run("cancelRun", "Cancel a run", "Accepted", refusals={409: "The run has ended."})
    age = about({"type": "number", "minimum": 0}, "Remove the runs that ended more than this long ago.")
    body = record({"olderThanDays": age}, {"dryRun": about(FLAG, "Only count them.")})
    purge = _operation("purge", "Remove old runs", "Purged", body=body)
    callback = _operation(
        "answerWebhook",
        "Answer a webhook step, at the callBackUri that it sent",
        record({"status": TEXT}),
        {**_query("token", TEXT, "Names the step, and takes the place of a key."), "required": True},
        body=about(_OBJECT, "The step's result. A StatusCode of 400 or more fails the step."),
        refusals={
            404: "No step has this token.",
            409: "The step has had its answer.",
            410: "The step waits no longer.",
            413: "The body is too large.",
        },
    )
    del callback["responses"]["401"]
    return {
        "/runs/{runId}/cancel": {"post": cancel},
        "/runs/{runId}/rerun": {"post": _rerun()},
        "/purge": {"post": {**purge, "security": [{"adminKey": []}]}},
        "/callback": {"post": {**callback, "security": []}},
    }


def _rerun() -> Part:
    rerun = _of_run(
        "rerun",
        "Start a new run that goes on from an ended one, or preview that",
        "Accepted",
        body=ref("RerunRequest"),
        refusals={422: "The pipeline cannot be loaded."},
    )
    conflict = "The run has not ended or has no failure to start at, or the rerun needs a choice."
    rerun["responses"] |= {
        "200": {"description": "With `dryRun`: what it would do.", **_json(ref("RerunPreview"))},
        "409": {"description": conflict, **_json(ref("RerunRefusal"))},
    }
    return rerun


def _of_run(
    name: str,
    summary: str,
    answer: str,
    *parameters: Part,
    body: Schema | None = None,
    refusals: dict[int, str] | None = None,
) -> Part:
    run_id = _parameter("runId", "path", TEXT, "The run's id.")
    missing = {404: "There is no such run, or it has nothing of the kind."}
    return _operation(
        name, summary, answer, run_id, *parameters, body=body, refusals=missing | (refusals or {})
    )


def _operation(
    name: str,
    summary: str,
    answer: str | Schema,
    *parameters: Part,
    body: Schema | None = None,
    refusals: dict[int, str] | None = None,
) -> Part:
    content = _json(ref(answer) if isinstance(answer, str) else answer)
    responses: Part = {"200": {"description": "Done.", **content}}
    if answer == "Accepted":
        location = {"Location": {"description": "The run's address.", "required": True, "schema": TEXT}}
        responses = {"202": {"description": "Accepted.", "headers": location, **content}}
    common = {400: "The request is not right.", 500: "The app failed.", 503: "Try again later."}
    for status, reason in sorted((common | (refusals or {})).items()):
        responses[str(status)] = {"description": reason, **_json(ref("Refusal"))}
    responses["401"] = {"description": "The key is missing or wrong. On Azure this answer has no body."}
    operation = {"operationId": name, "summary": summary, "parameters": [*parameters], "responses": responses}
    if body is None:
        return operation
    return {**operation, "requestBody": {"required": bool(body.get("required")), **_json(body)}}


def _json(schema: Schema) -> Part:
    return {"content": {"application/json": {"schema": schema}}}


def _parameter(name: str, place: str, schema: Schema, meaning: str) -> Part:
    return {"name": name, "in": place, "required": place == "path", "schema": schema, "description": meaning}


def _query(name: str, schema: Schema, meaning: str) -> Part:
    return _parameter(name, "query", schema, meaning)


def _count(least: int, most: int, default: int) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most, "default": default}


ROUTES = [Route("GET", "openapi.json", get_openapi)]
