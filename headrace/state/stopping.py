"""Steps that a run has given up, by a cancellation or a timeout, and that may still be executing.

A record says what the pipeline saw. What became of the work after that is added here, on reading.
"""

import logging
from functools import cached_property

import msgspec

from headrace.core.stored import Record, encode
from headrace.state import LAST, Entry, executing, records, state
from headrace.state.records import UNFINISHED, RunRecord, StepRecord
from headrace.state.wanted import Look, is_overdue

_LATE = "late:"

_log = logging.getLogger("headrace.run")


class LateResult(Record):
    """Of a try that had begun its last commit when it was given up, and so did all of its work."""

    attempt: int
    output: str
    ended: float


def still_running(run_id: str) -> list[str]:
    """The names of the given-up steps of a run, its shards and its waited-for children that still execute.

    Within half a second of a step's being given up, it waits for the rest of that time.
    """
    if (run := records.load_run(run_id)) is None:
        return []
    tries = executing.settled_tries(run.spec.group)
    look = Look(state())
    names = []
    for tried in tries:
        if any(place == run_id for place, _ in look.places(tried)):
            unwanted = look.unwanted(tried)
            if not unwanted.was_answered if unwanted else is_overdue(tried):
                names.append(tried.name)
    return sorted(set(names))


def is_holding_up(run_id: str, waiting: str) -> bool:
    """Whether such a step of the run still executes. If so, the log says what is `waiting` for it."""
    if names := still_running(run_id):
        _log.warning(
            "run=%s %s waits for '%s', which was given up and still executes. If it hangs, restart the host.",
            run_id,
            waiting,
            "', '".join(names),
        )
    return bool(names)


def late_entry(position: str, result: LateResult) -> Entry:
    return Entry(_LATE + position, encode(result))


class Aftermath:
    """Gives a run's steps as they really stand. It reads nothing until it meets one that was given up."""

    def __init__(self, run: RunRecord) -> None:
        self._run = run

    def of(self, step: StepRecord) -> StepRecord:
        """The step as Stopping while it executes, and as Succeeded if its commit came first."""
        summary = self._run.summary
        if step.status in UNFINISHED and summary.status not in UNFINISHED:
            step = msgspec.structs.replace(step, status="Cancelled", end=summary.end)
        if step.status not in ("Cancelled", "TimedOut"):
            return step
        if step.position in self._executing:
            return msgspec.structs.replace(step, status="Stopping", end=None)
        if (late := self._late.get(step.position)) and late.attempt == len(step.attempts):
            return msgspec.structs.replace(
                step, status="Succeeded", output=late.output, error=None, end=late.ended
            )
        return step

    @cached_property
    def _executing(self) -> set[str]:
        """The positions of the tries that are executing, and of the steps around them."""
        tries = executing.settled_tries(self._run.spec.group)
        look = Look(state())
        found = set()
        for tried in tries:
            for run_id, position in look.places(tried):
                while position and run_id == self._run.summary.id:
                    found.add(position)
                    position = position.rpartition(".")[0]
        return found

    @cached_property
    def _late(self) -> dict[str, LateResult]:
        """Read after the marks, since a try stores its result before it removes its mark."""
        entries = state().scan(records.partition_of(self._run.summary.id), _LATE, _LATE + LAST)
        return {
            entry.key.removeprefix(_LATE): msgspec.json.decode(entry.body, type=LateResult)
            for entry in entries
        }
