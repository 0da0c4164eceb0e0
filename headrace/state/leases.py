"""Lets steps take turns at the same files or tables, in whichever process of the app they run.

A lease lasts only while its step executes, so a run that is stopped or killed holds up no other.
"""

import random
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from uuid import uuid4

import msgspec

from headrace.core.current_step import current_stop
from headrace.core.errors import Transient
from headrace.core.ids import digest
from headrace.core.outages import outlast
from headrace.core.stop import Stop
from headrace.core.stored import Record, encode
from headrace.state import Entry, executing, state
from headrace.state.executing import EXPIRED_AFTER, RENEWED_AFTER

_MOST_NAMES = 10_000
_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 1


class _Held(Record):
    names: frozenset[str] | None
    """Short hashes, since a clash only means a wait. None is every name, for more than fit in an entry."""
    process: str
    renewed: float

    def is_live(self) -> bool:
        is_alive = executing.processes.is_alive(self.process)
        return time.time() - self.renewed < EXPIRED_AFTER if is_alive is None else is_alive


@contextmanager
def leasing(kind: str, names: Iterable[str]) -> Iterator[None]:
    """Wait until no other step holds any of these names of this kind, and hold them inside the block."""
    lease, stop, ended = _Lease(kind, names), current_stop(), threading.Event()
    try:
        pause = _FIRST_PAUSE
        while not outlast(lease.take):
            stop.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
        threading.Thread(target=lease.renew, args=(ended, stop), name="headrace-lease", daemon=True).start()
        yield
    finally:
        ended.set()
        outlast(lease.release)


class _Lease:
    def __init__(self, kind: str, names: Iterable[str]) -> None:
        hashes = frozenset(digest(name)[:10] for name in names)
        self._names = hashes if len(hashes) <= _MOST_NAMES else None
        self._partition, self._key = f"leases:{kind}", uuid4().hex
        self._store = outlast(state)
        self._changing = threading.Lock()

    def take(self) -> bool:
        """Each writes and then looks, so of two that come together at least one sees the other."""
        if self._is_wanted_by_another():
            return False
        self._write()
        if not self._is_wanted_by_another():
            return True
        outlast(partial(self._store.delete, self._partition, [self._key]))
        return False

    def renew(self, ended: threading.Event, stop: Stop) -> None:
        renewed = time.monotonic()
        while not ended.wait(RENEWED_AFTER):
            # Where the host knows its processes, a lease never runs out.
            if not executing.processes.mine and time.monotonic() - renewed > EXPIRED_AFTER / 2:
                stop.request(
                    "The step was stopped, because Headrace's store was away for so long that another run "
                    "may have taken over its files or its table. Rerun it.",
                    "LeaseLost",
                )
            with self._changing, suppress(Transient):
                if not ended.is_set():
                    self._write()
                    renewed = time.monotonic()

    def release(self) -> None:
        with self._changing:
            self._store.delete(self._partition, [self._key])

    def _write(self) -> None:
        held = _Held(names=self._names, process=executing.processes.mine, renewed=time.time())
        self._store.put(self._partition, [Entry(self._key, encode(held))], sync=False)

    def _is_wanted_by_another(self) -> bool:
        for entry in self._store.scan(self._partition):
            if entry.key == self._key:
                continue
            other = msgspec.json.decode(entry.body, type=_Held)
            if not other.is_live():
                self._store.delete(self._partition, [entry.key])
            elif self._names is None or other.names is None or self._names & other.names:
                return True
        return False
