"""Collects what an orchestration's turn changed in the run record, and stores it when the turn is over.

Pipeline code therefore waits for no write and reads nothing back, and a record costs no durable action.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from durabletask.task import OrchestrationContext

from headrace.core.outages import outlast
from headrace.state import Entry, executing, records, state
from headrace.state.records import RunRecord, StepRecord

_log = logging.getLogger("headrace")
_collected: ContextVar[dict["Journal", None] | None] = ContextVar("headrace_journals", default=None)


@contextmanager
def collect_journals() -> Iterator[dict["Journal", None]]:
    """For a host that stores records in its own commit: it gets the journals to `take` from."""
    journals: dict[Journal, None] = {}
    token = _collected.set(journals)
    try:
        yield journals
    finally:
        _collected.reset(token)


def _store(partition: str, entries: list[Entry]) -> None:
    state().put(partition, entries)


def _is_given_up(record: StepRecord | RunRecord | None) -> bool:
    """Whether it is a step that has stopped waiting for a try, a shard or a child."""
    return isinstance(record, StepRecord) and (
        record.status in ("Cancelled", "TimedOut")
        or any(tried.started is None and (tried.error or record.end) for tried in record.attempts)
    )


class Journal:
    def __init__(self, context: OrchestrationContext, run_id: str, group: str) -> None:
        self._context = context
        self._run_id = run_id
        self._group = group
        self._changed: dict[str, StepRecord | RunRecord | None] = {}
        self._replayed: dict[str, StepRecord | RunRecord | None] = {}

    def note_step(self, step: StepRecord) -> None:
        self._note(records.STEP + step.position, step)

    def note_run(self, run: RunRecord) -> None:
        # A run that ends during a replay is broken, which is news.
        self._note(records.RUN, run, is_news=run.summary.end is not None)

    def note_link(self, key: str) -> None:
        """Remember a child or a shard, which a purge has to find."""
        self._note(key, None)

    def _note(self, key: str, record: StepRecord | RunRecord | None, *, is_news: bool = False) -> None:
        if self._context.is_replaying and not is_news:
            self._replayed[key] = record
            return
        self._changed[key] = record
        if (journals := _collected.get()) is not None:
            journals[self] = None

    def rewrite_all(self) -> None:
        """On the last turn, make good any earlier turn whose write failed."""
        for key, record in self._replayed.items():
            self._changed.setdefault(key, record)

    def end_turn(self, *, is_last: bool) -> None:
        """Most writes are tried once, since the last turn's makes them good.

        Running steps go by their run's record and by what it has given up, so those cannot wait.
        """
        if self._changed and _collected.get() is None:
            is_needed = (
                is_last or records.RUN in self._changed or any(map(_is_given_up, self._changed.values()))
            )
            try:
                for partition, entries in self.take():
                    write = partial(_store, partition, entries)
                    if is_needed:
                        outlast(write)
                    else:
                        write()
            except Exception:  # The run itself must not fail; its status is also in the task hub.
                _log.exception("run=%s: the run record could not be stored", self._run_id)

    def take(self) -> list[tuple[str, list[Entry]]]:
        """The entries to store since the last call, by partition and in order."""
        changed, self._changed = self._changed, {}
        run = changed.pop(records.RUN, None)
        steps = [record for record in changed.values() if isinstance(record, StepRecord)]
        # A child's link holds the position of the step that waits for it.
        callers = {records.CHILD + step.child: step.position.encode() for step in steps if step.child}
        entries = [
            records.step_entry(record)
            if isinstance(record, StepRecord)
            else Entry(key, callers.get(key, b""))
            for key, record in changed.items()
        ]
        partition = records.partition_of(self._run_id)
        first = []
        if any(map(_is_given_up, steps)):
            first.append((executing.partition_of(self._group), [executing.given_up_entry()]))
        if not isinstance(run, RunRecord):
            return [*first, (partition, entries)]
        own, listed = records.run_entries(run)
        # The run's own entry comes last, so that a run that reads as finished has all its steps.
        return [*first, (records.INDEX, [listed]), (partition, [*entries, own])]
