"""Who hears of a failed run, and what they are told."""

import hashlib
import json
from collections.abc import Iterator
from itertools import islice

from headrace.core import clock
from headrace.core.versions import refuse_newer
from headrace.http.links import run_url
from headrace.state import Entry, records, state
from headrace.state.records import Error, RunRecord, StepRecord
from notifications.rendering import shorten

QUIET_SECONDS = 3600
"""How long after one child run's alert the same pipeline's failures under that parent go unreported."""

_CLAIM_VERSION = 1
_STEPS_LISTED = 10
_STEPS_COUNTED = 5000


def receivers_to_tell(run: RunRecord) -> list[str]:
    """The run's receivers, less those who will hear from a waiting parent or have heard from a sibling."""
    waiting = list(_waiting_ancestors(run))
    above = {receiver.casefold() for parent in waiting for receiver in _receivers(parent)}
    receivers = [receiver for receiver in _receivers(run) if receiver.casefold() not in above]
    family = waiting[-1].summary.id if waiting else run.spec.parent
    return receivers if not receivers or not family or _is_first(run, family, receivers) else []


def _receivers(run: RunRecord) -> list[str]:
    named = filter(None, map(str.strip, (run.spec.alert or "").split(";")))
    return list({receiver.casefold(): receiver for receiver in named}.values())


def _waiting_ancestors(run: RunRecord) -> Iterator[RunRecord]:
    while run.spec.waited_for and run.spec.parent and (parent := records.load_run(run.spec.parent)):
        yield (run := parent)


def _is_first(run: RunRecord, family: str, receivers: list[str]) -> bool:
    """Of the runs that race here, one wins, and wins again when its step is tried again."""
    partition = records.partition_of(family)
    key = "alert:" + hashlib.sha256(repr((run.spec.pipeline, receivers)).encode()).hexdigest()[:32]
    claim = json.dumps({"version": _CLAIM_VERSION, "run": run.summary.id, "at": clock.seconds()}).encode()
    if (entry := state().get(partition, key)) is None:
        return state().insert(partition, Entry(key, claim))
    held = json.loads(entry.body)
    refuse_newer("The note of an alert", held["version"], _CLAIM_VERSION)
    if held["run"] == run.summary.id:
        return True
    return clock.seconds() - held["at"] > QUIET_SECONDS and state().replace(
        partition, entry._replace(body=claim)
    )


def describe(run: RunRecord, error: Error) -> str:
    """The link comes early, since a channel shortens a long message from its end."""
    spec = run.spec
    where = f" in the step '{error.step}'" if error.step else ""
    parts = [
        f"The pipeline {spec.pipeline} failed{where}.\n{run_url(run.summary.id)}",
        f"{error.code}: {shorten(error.message, 1000)}",
        _failed_steps(run.summary.id),
    ]
    if spec.parent_pipeline:
        parts.append(
            f"It was started by {spec.parent_pipeline}. If more runs of {spec.pipeline} fail under that run"
            " within the hour, no further alert is sent."
        )
    return "\n\n".join(filter(None, parts))


def _failed_steps(run_id: str) -> str:
    scanned = list(islice(records.load_steps(run_id, failed=True), _STEPS_COUNTED))
    # A loop or a block fails because of a step inside it, which comes right after it and says more.
    following = [step.position for step in scanned[1:]]
    steps = [
        step
        for step, after in zip(scanned, [*following, ""], strict=False)
        if not after.startswith(f"{step.position}.") and step.type != "alert"
    ]
    if not steps:
        return ""
    count = f"{'at least ' if len(scanned) == _STEPS_COUNTED else ''}{len(steps):,}"
    lines = [f"Failed steps ({count}):", *map(_line, steps[:_STEPS_LISTED])]
    if len(steps) > _STEPS_LISTED:
        lines.append(f"- and {len(steps) - _STEPS_LISTED:,} more")
    return "\n".join(lines)


def _line(step: StepRecord) -> str:
    item = "" if step.item is None else f" [item {step.item}]"
    reason = " ".join(step.error.message.split()) if step.error else step.status
    return f"- {step.name}{item}: {shorten(reason, 120)}"
