"""Tells live hosts from dead ones by a file lock, which the system releases however a process ends."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from headrace.state.executing import Processes

_LONG_AGO = 3600
_looking = threading.Lock()


class Owners:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self.me = uuid4().hex
        self._mine = _lock(folder, self.me)
        self._mine.acquire()
        self._clear_away_old_locks()

    def _clear_away_old_locks(self) -> None:
        """A killed process leaves its file. A new file may be one that is about to be locked."""
        for path in self._folder.glob("*.lock"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _LONG_AGO:
                    self.is_dead(path.stem)

    def is_dead(self, owner: str) -> bool:
        return owner != self.me and _is_dead(self._folder, owner)

    def as_processes(self) -> Processes:
        return processes_in(self._folder)._replace(mine=str(self._folder / self.me))

    def leave(self) -> None:
        _drop(self._mine)


def processes_in(folder: Path) -> Processes:
    """Each is named by its lock's path, since projects that share a state store do not share their locks."""

    def is_alive(process: str) -> bool | None:
        lock = Path(process)
        return not _is_dead(folder, lock.name) if lock.parent == folder else None

    return Processes(is_alive=is_alive)


def _lock(folder: Path, owner: str) -> FileLock:
    return FileLock(folder / f"{owner}.lock", thread_local=False)


def _is_dead(folder: Path, owner: str) -> bool:
    lock = _lock(folder, owner)
    try:
        # Two that look at once would each take the other for the owner.
        with _looking:
            lock.acquire(blocking=False)
            _drop(lock)
    except Timeout:
        return False
    return True


def _drop(lock: FileLock) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
