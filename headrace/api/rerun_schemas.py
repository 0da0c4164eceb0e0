"""The JSON Schemas of a rerun's request, its preview and its questions."""

from headrace.api.schemas import COUNT, FLAG, TEXT, Schema, about, choice, list_of, nullable, record, ref
from headrace.engine.reruns.questions import ALLOWANCES

_OPTIONS = {
    "fromStep": about(
        nullable(TEXT), "A step's name or position. Without it, the run starts at the failure."
    ),
    "reuse": about({**FLAG, "default": True}, "False runs every step again."),
    "allow": about(list_of(choice(ALLOWANCES)), "What the rerun may do without asking."),
}
_QUESTIONS = list_of(ref("RerunQuestion"))

RERUN_SCHEMAS: dict[str, Schema] = {
    "RerunRequest": record({}, {**_OPTIONS, "dryRun": about(FLAG, "Start nothing, and give the preview.")}),
    "RerunPreview": record(
        {
            "rerunOf": about(TEXT, "The run that it would go on from."),
            "reused": about(COUNT, "How many steps would keep their results."),
            "again": about(COUNT, "How many would run again, apart from those that were never reached."),
            "steps": about(list_of(ref("RerunStep")), "The first 200 of those."),
            "questions": about(_QUESTIONS, "Unless this is empty, the rerun would be refused."),
        }
    ),
    "RerunStep": record(
        {
            "runId": about(TEXT, "The run, or the child run, that has the step."),
            "position": TEXT,
            "name": TEXT,
            "type": TEXT,
            "item": nullable(COUNT),
            "reason": about(TEXT, "Why it would run again."),
        }
    ),
    "RerunQuestion": record({"kind": TEXT, "message": TEXT, "choices": list_of(ref("RerunChoice"))}),
    "RerunChoice": about(
        record({"label": TEXT, "runId": about(TEXT, "The run to rerun, which may be another."), **_OPTIONS}),
        "A whole request: send its fromStep, reuse and allow to the rerun route of its runId.",
    ),
    "RerunRefusal": record(
        {
            "error": record(
                {"code": TEXT, "message": TEXT},
                {"questions": about(_QUESTIONS, "With the code RerunNeedsChoice.")},
            )
        }
    ),
}
