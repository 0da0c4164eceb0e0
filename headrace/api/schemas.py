"""The JSON Schemas of the API's answers, for its OpenAPI description."""

from collections.abc import Collection
from typing import Any, get_args

from headrace.runs import listing, volumes
from headrace.state import records

type Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
FLAG: Schema = {"type": "boolean"}
COUNT: Schema = {"type": "integer", "minimum": 0}
TIME: Schema = {"type": "string", "format": "date-time"}


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def about(schema: Schema, description: str) -> Schema:
    return {**schema, "description": description}


def nullable(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def list_of(schema: Schema) -> Schema:
    return {"type": "array", "items": schema}


def choice(values: Collection[str]) -> Schema:
    return {"type": "string", "enum": list(values)}


def record(required: dict[str, Schema], optional: dict[str, Schema] | None = None) -> Schema:
    return {"type": "object", "required": list(required), "properties": {**required, **(optional or {})}}


_VALUE: Schema = {
    "description": 'Any JSON, with secrets masked. One that is too large, or gone, is {"omitted": reason}.'
}
_TIMES = {"startTime": nullable(TIME), "endTime": nullable(TIME), "durationMs": nullable({"type": "number"})}
_ERROR = nullable(ref("RunError"))
_FILE = record({"path": TEXT, "size": COUNT, "etag": TEXT, "connection": TEXT})
_SUMMARY = {
    "runId": TEXT,
    "pipeline": TEXT,
    "status": choice(listing.STATUSES),
    "error": _ERROR,
    "trigger": record(
        {"type": TEXT, "name": TEXT},
        {"time": TIME, "scheduledTime": TIME, "windowStart": TIME, "windowEnd": TIME, "file": _FILE},
    ),
    "createdTime": TIME,
    **_TIMES,
    "parentRunId": nullable(TEXT),
    "rerunOf": nullable(TEXT),
}
_STEPS = {
    "steps": list_of(ref("Step")),
    "nextSteps": about(nullable(TEXT), "The `start` of the next page of steps."),
}
_KIND = choice(["code", "json"])

SCHEMAS: dict[str, Schema] = {
    "Refusal": record(
        {
            "error": record(
                {"code": TEXT, "message": TEXT},
                {
                    "nearest": about(list_of(TEXT), "Pipelines with a name like the unknown one."),
                    "parameters": about(
                        {"type": "object", "additionalProperties": TEXT}, "What is wrong with each parameter."
                    ),
                },
            )
        }
    ),
    "Accepted": record({"runId": TEXT, "pipeline": TEXT}),
    "RunError": record({"code": TEXT, "message": TEXT, "step": nullable(TEXT)}, {"item": COUNT}),
    "RunSummary": record(_SUMMARY),
    "Runs": record(
        {
            "runs": list_of(ref("RunSummary")),
            "next": about(nullable(TEXT), "The `start` of the next page. Even an empty page can have one."),
        }
    ),
    "Run": record(
        {**_SUMMARY, "kind": _KIND, "parentPipeline": nullable(TEXT), "parameters": _VALUE, "output": _VALUE},
        _STEPS,
    ),
    "Steps": record(_STEPS),
    "Step": record(
        {
            "name": TEXT,
            "type": TEXT,
            "status": choice(get_args(records.Status.__value__)),
            "error": _ERROR,
            "position": about(TEXT, "Dotted numbers. An inner step's position starts with its outer one's."),
            **_TIMES,
            "attempts": list_of(record({"queuedTime": TIME, **_TIMES, "error": _ERROR})),
            "item": about(nullable(COUNT), "Which item of the nearest loop it belongs to, from 0."),
            "childRunId": nullable(TEXT),
            "reused": about(FLAG, "Whether a rerun took its result from the earlier run."),
            "volume": nullable(record({}, dict.fromkeys(volumes.COUNTERS.values(), COUNT))),
        },
        {
            "input": _VALUE,
            "output": _VALUE,
            "items": record(
                {
                    "total": about(nullable(COUNT), "Null for an `until`."),
                    "succeeded": COUNT,
                    "failed": COUNT,
                    "inPlace": about(nullable(TEXT), "Why a long loop runs in one history."),
                    "firstFailures": list_of(ref("RunError")),
                    "collapsed": about(FLAG, "Whether its inner steps have to be asked for with `under`."),
                }
            ),
        },
    ),
    "Cause": record({"path": list_of(record({"runId": TEXT, "pipeline": TEXT, "step": ref("Step")}))}),
    "Graph": record(
        {
            "nodes": list_of(record({"name": TEXT, "type": TEXT, "parent": nullable(TEXT)})),
            "edges": list_of(record({"from": TEXT, "to": TEXT, "conditions": list_of(TEXT)})),
        }
    ),
    "Parameter": record(
        {
            "name": TEXT,
            "type": TEXT,
            "schema": about({"type": "object"}, "The JSON Schema of its value."),
            "required": FLAG,
            "secret": FLAG,
        },
        {"default": {"description": "Left out for a secret."}},
    ),
    "Pipelines": record(
        {
            "pipelines": list_of(
                record(
                    {
                        "name": TEXT,
                        "kind": _KIND,
                        "description": TEXT,
                        "parameters": list_of(ref("Parameter")),
                    },
                    {"problem": about(TEXT, "Why its parameters cannot be listed.")},
                )
            ),
            "broken": about(list_of(record({"name": TEXT, "problem": TEXT})), "Files that cannot be loaded."),
        }
    ),
    "Trigger": record(
        {
            "name": TEXT,
            "kind": about(TEXT, "Schedule, Window or FileArrival."),
            "pipeline": TEXT,
            "description": TEXT,
            "enabled": FLAG,
            "lastFiring": nullable(TIME),
            "nextFiring": nullable(TIME),
            "lastRunId": nullable(TEXT),
            "problem": nullable(TEXT),
        }
    ),
    "Triggers": record({"triggers": list_of(ref("Trigger"))}),
    "Purged": record(
        {
            "runs": about(COUNT, "How many were removed, or with `dryRun` would be."),
            "kept": about(COUNT, "Older runs that stay, because they or a relative had not ended in time."),
            "complete": about(FLAG, "If false, call again."),
        }
    ),
}
