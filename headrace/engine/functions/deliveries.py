"""Stops a step that kills its process, which Durable would deliver again for ever."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import msgspec

from headrace.core import clock
from headrace.core.errors import Fail
from headrace.core.outages import shielded
from headrace.core.stop import Stop
from headrace.core.stored import Record, encode
from headrace.core.takeover import last_takeover
from headrace.engine.runtime.messages import StepRequest
from headrace.state import Entry, records, state

MOST_DEATHS = 8
MOST_DELIVERIES = 30
"""The limit for a step that succeeds each time, and whose result then crashes the process."""
_SUSPECT_AFTER = 2
_SOONEST_REDELIVERY = 60

_suspects = threading.Condition()
_running_suspects: set[Stop] = set()


class _Count(Record):
    started: int = 0
    ended: int = 0


def may_repeat(call: StepRequest) -> bool:
    """Whether it may be a redelivery: it was queued before a takeover, or a visibility timeout ago."""
    return call.queued <= last_takeover() or clock.seconds() - call.queued >= _SOONEST_REDELIVERY


@contextmanager
def counted(call: StepRequest, stop: Stop) -> Iterator[None]:
    """Count a delivery that may be a repeat; fresh ones cost no write.

    Suspects run one at a time, and a delivery that ends is not held against its step even if its result
    is lost. Otherwise the steps that merely ran beside the culprit would be blamed with it.
    """
    partition, key = records.partition_of(call.run_id), f"{records.DELIVERIES}{call.step_id}:{call.attempt}"
    count = _load(partition, key)
    deaths = count.started - count.ended
    if deaths >= MOST_DEATHS or count.started >= MOST_DELIVERIES:
        raise Fail(
            f"'{call.name}' was started {count.started + 1} times and its process ended each time. It may be "
            "running out of memory or crashing the interpreter; try it on less data.",
            "ProcessKilled",
        )
    with _alone_among_suspects(stop) if deaths >= _SUSPECT_AFTER else nullcontext():
        count.started += 1
        _store(partition, key, count)
        try:
            yield
        finally:
            count.ended += 1
            _store(partition, key, count)


@contextmanager
def _alone_among_suspects(stop: Stop) -> Iterator[None]:
    """One that has been given up may hang for ever, so it is not waited for."""
    with _suspects:
        while any(other.reason is None for other in _running_suspects):
            stop.check()
            _suspects.wait(0.1)
        _running_suspects.add(stop)
    try:
        yield
    finally:
        with _suspects:
            _running_suspects.remove(stop)
            _suspects.notify()


@shielded
def _load(partition: str, key: str) -> _Count:
    entry = state().get(partition, key)
    return msgspec.json.decode(entry.body, type=_Count) if entry else _Count()


@shielded
def _store(partition: str, key: str, count: _Count) -> None:
    state().put(partition, [Entry(key, encode(count))], sync=False)
