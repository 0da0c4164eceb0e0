"""Tells live hosts from dead ones by a file lock, which the system releases however a process ends."""

import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from headrace.runs.executing import Processes

_LONG_AGO = 3600


class Owners:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self.me = uuid4().hex
        self._mine = self._lock(self.me)
        self._mine.acquire()
        self._clear_away_old_locks()

    def _clear_away_old_locks(self) -> None:
        """A killed process leaves its file. A new file may be one that is about to be locked."""
        for path in self._folder.glob("*.lock"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _LONG_AGO:
                    self.is_dead(path.stem)

    def _lock(self, owner: str) -> FileLock:
        return FileLock(self._folder / f"{owner}.lock", thread_local=False)

    def is_dead(self, owner: str) -> bool:
        if owner == self.me:
            return False
        lock = self._lock(owner)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        _drop(lock)
        return True

    def as_processes(self) -> Processes:
        """With the folder in each name, since projects that share a state store do not share their locks."""

        def is_alive(process: str) -> bool | None:
            lock = Path(process)
            return not self.is_dead(lock.name) if lock.parent == self._folder else None

        return Processes(str(self._folder / self.me), is_alive)

    def leave(self) -> None:
        _drop(self._mine)


def _drop(lock: FileLock) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
