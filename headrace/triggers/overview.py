"""The triggers as the monitor and `headrace check` show them."""

from typing import Any

from headrace.core.errors import Fail
from headrace.runs.views import iso
from headrace.stores.connections import resolve
from headrace.triggers.attached import Attached, Latest
from headrace.triggers.blob_bindings import SOURCE_SETTING, blob_source
from headrace.triggers.collection import Misdeclared, current_triggers
from headrace.triggers.stored import FORMAT

_NEVER_FIRED = {
    "description": "",
    "enabled": False,
    "lastFiring": None,
    "nextFiring": None,
    "lastRunId": None,
}


def describe_triggers() -> list[dict[str, Any]]:
    triggers = current_triggers()
    found = [_described(trigger) for trigger in triggers.attached.values()]
    found += [{**vars(wrong), **_NEVER_FIRED} for wrong in triggers.misdeclared]
    return sorted(found, key=lambda trigger: (trigger["pipeline"].casefold(), trigger["name"].casefold()))


def _described(trigger: Attached[Any]) -> dict[str, Any]:
    coming = None
    if trigger.declared.enabled:
        with trigger.reporting():
            coming = trigger.next_firing()
    latest = trigger.latest.read() or Latest(format=FORMAT)
    return {
        "name": trigger.name,
        "kind": type(trigger.declared).__name__,
        "pipeline": trigger.pipeline,
        "description": trigger.description,
        "enabled": trigger.declared.enabled,
        "lastFiring": iso(latest.fired),
        "nextFiring": iso(coming.timestamp() if coming else None),
        "lastRunId": latest.run_id,
        "problem": latest.problem,
    }


def trigger_problems() -> list[str]:
    """What keeps triggers from firing, as far as it shows without running anything."""
    triggers = current_triggers()
    problems = [str(wrong) for wrong in triggers.misdeclared if wrong.enabled]
    for trigger in triggers.file_triggers():
        try:
            resolve(trigger.declared.connection, "blob")
        except Fail as error:
            problems.append(str(Misdeclared(trigger.name, "", trigger.pipeline, error.message)))
    if blob_source() is None:
        problems.append(f"{SOURCE_SETTING} must be EventGrid or Polling. Correct it, or remove it.")
    return problems


def trigger_warnings() -> list[str]:
    """A mistake in a paused trigger harms nothing yet."""
    triggers = current_triggers()
    return [*triggers.warnings, *(str(wrong) for wrong in triggers.misdeclared if not wrong.enabled)]
