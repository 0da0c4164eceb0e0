"""Keeps a run away from a file that has taken the place of the one that started it."""

from collections.abc import Callable
from functools import lru_cache

from headrace.core.errors import Fail
from headrace.datasets import Files
from headrace.stores.files.base import Entry, FileStore
from headrace.stores.files.selection import Pattern

version_checks: list[Callable[[FileStore, str, Entry | None], bool]] = []
"""Given a path and the file that is there, each says whether the version that the run is for is gone."""


@lru_cache(maxsize=64)
def _name_in(spelled: str) -> str | None:
    last = Pattern(spelled.replace("\\", "/").rpartition("/")[2])
    return None if last.is_wild else last.base


def is_gone(files: Files, store: FileStore, path: str, found: Entry | None) -> bool:
    """Only for a dataset that spells out the file's name. A folder or `*.csv` means whatever is there."""
    is_named = _name_in(files.path) == path.rpartition("/")[2]
    return is_named and any(check(store, path, found) for check in version_checks)


def require_not_gone(files: Files, store: FileStore, path: str, found: Entry | None) -> None:
    if not is_gone(files, store, path, found):
        return
    if found is None:
        raise Fail(
            f"The version of {path} that started this run is gone: the file does not exist any more. "
            "If it still has to be processed, put it back, which starts a new run.",
            "SourceNotFound",
        )
    raise Fail(
        f"The version of {path} that started this run is gone: the file has been replaced. The new version "
        "gets a run of its own, so do not rerun this one. If the old one is still needed, send it again.",
        "SourceReplaced",
    )
