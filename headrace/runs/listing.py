"""Lists runs, newest first."""

import random
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple, get_args

from headrace.core.errors import Fail, did_you_mean
from headrace.engine.authoring.project import pipeline_named
from headrace.engine.runtime.client import Client
from headrace.runs import control
from headrace.runs.responses import RunStatus
from headrace.state import LAST, Entry, records, state
from headrace.state.records import UNFINISHED, RunSummary

STATUSES: tuple[str, ...] = get_args(RunStatus)
RUNS_IN_A_PAGE = 50
MOST_IN_A_PAGE = 1000
_MOST_EXAMINED = 2000
_LOOKUPS_AT_ONCE = 8
_ASKED_OF_DURABLE = 8


@dataclass(frozen=True)
class Filter:
    pipeline: str | None = None
    statuses: Collection[str] = ()
    """Any of these, in any letter case."""
    trigger: str | None = None
    """The trigger's name: Manual for a run started by hand, and the parent pipeline's for a child."""
    since: datetime | None = None
    """Created at or after this time, which is UTC if it has no zone."""
    until: datetime | None = None
    """Created before this time."""
    rerun_of: str | None = None


class Page(NamedTuple):
    runs: list[RunSummary]
    next: str | None
    """The `start` of the next page. A page can be short, or empty, and still have a next."""


def list_runs(
    client: Client, wanted: Filter | None = None, *, start: str = "", limit: int = RUNS_IN_A_PAGE
) -> Page:
    wanted = wanted or Filter()
    statuses = {_status_named(name) for name in wanted.statuses}
    entries = _indexed(wanted, statuses, start)
    runs: list[RunSummary] = []
    examined = 0
    while len(runs) < limit and examined < _MOST_EXAMINED:
        batch = [records.decode_summary(entry.body) for entry in islice(entries, limit - len(runs))]
        if not batch:
            break
        examined += len(batch)
        candidates = [run for run in batch if wanted.rerun_of in (None, run.rerun_of)]
        runs += [run for run in _all_current(client, candidates) if not statuses or run.status in statuses]
    following = next(entries, None)
    return Page(runs, following.key if following else None)


def current_summary(client: Client | None, listed: RunSummary) -> RunSummary | None:
    """The run as it is now, or None if its start was given up after it had been listed.

    The index is not told when a run is asked to cancel, which its record shows, nor when Durable
    terminates it, which takes a `client` to find out.
    """
    if listed.status not in UNFINISHED:
        return listed
    try:
        summary = (control.current_run(client, listed.id) if client else control.find_run(listed.id)).summary
    except Fail as error:
        if error.code != "RunNotFound":
            raise
        return None
    return summary if summary.created == listed.created else None


def _all_current(client: Client, listed: list[RunSummary]) -> list[RunSummary]:
    unfinished = [run for run in listed if run.status in UNFINISHED]
    # Asking Durable is slow. A terminated run's record is corrected for good once found, so sample a few.
    sample = {run.id for run in random.sample(unfinished, min(len(unfinished), _ASKED_OF_DURABLE))}
    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:  # On Azure each is a round trip.
        now = pool.map(lambda run: current_summary(client if run.id in sample else None, run), unfinished)
        found = [next(now) if run.status in UNFINISHED else run for run in listed]
    return [run for run in found if run is not None]


def _indexed(wanted: Filter, statuses: set[str], start: str) -> Iterator[Entry]:
    labels: dict[str, str | tuple[str, ...]] = {"trigger": wanted.trigger} if wanted.trigger else {}
    if wanted.pipeline:
        labels["pipeline"] = wanted.pipeline
        with suppress(Fail):  # A pipeline that is gone still has its runs.
            labels["pipeline"] = pipeline_named(wanted.pipeline).name
    start = max(start, _key_before(wanted.until)) if wanted.until else start
    end = _key_before(wanted.since) if wanted.since else LAST
    if "Canceling" in statuses:  # Such a run is still listed as what it was before.
        statuses = statuses | set(UNFINISHED)
    if statuses:
        labels["status"] = tuple(statuses)
    return state().scan(records.INDEX, start, end, labels)


def _key_before(moment: datetime) -> str:
    """The least key of the runs created before `moment`."""
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    # Keys have sixteen digits only between these two times.
    return records.index_key(min(max(seconds, 1), 9e9), LAST)


def _status_named(name: str) -> str:
    for status in STATUSES:
        if status.casefold() == name.strip().casefold():
            return status
    hint = did_you_mean(name, STATUSES) or f" Choose from {', '.join(STATUSES)}."
    raise Fail(f"A run has no status {name[:100]!r}.{hint}", "InvalidQuery")
