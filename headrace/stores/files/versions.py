"""Keeps a run away from a file that has taken the place of the one that started it."""

from functools import lru_cache

from headrace.core.current_step import file_watchers
from headrace.core.errors import Fail
from headrace.datasets import Files
from headrace.stores.files.base import Entry, FileStore
from headrace.stores.files.selection import Pattern


@lru_cache(maxsize=64)
def _name_in(spelled: str) -> str | None:
    last = Pattern(spelled.replace("\\", "/").rpartition("/")[2])
    return None if last.is_wild else last.base


def is_gone(files: Files, store: FileStore, path: str, found: Entry | None) -> bool:
    """Only for a dataset that spells out the file's name. A folder or `*.csv` means whatever is there."""
    is_named = _name_in(files.path) == path.rpartition("/")[2]
    return is_named and any(each.is_gone(store, path, found) for each in file_watchers())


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
