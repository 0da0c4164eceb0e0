"""Keeps a rerun away from files that came after a reused step had loaded their folder.

To delete such a file would lose it, and to load it elsewhere would have the next run load it twice.
"""

import logging
from dataclasses import replace
from functools import lru_cache

from headrace.core.effects import (
    FILES,
    Effect,
    Listing,
    ReusedLoad,
    note_effect,
    reused_loads,
    without_project_folder,
)
from headrace.core.errors import Fail
from headrace.core.ids import digest
from headrace.datasets import Files
from headrace.stores.files.base import Entry, FileStore
from headrace.stores.files.selection import Pattern, Selection

_CLOCK_LAG = 0.005
"""A file's time is taken from a clock that is brought up to date only every few milliseconds."""

_log = logging.getLogger("headrace.step")


def note_listing(files: Files, store: FileStore, found: list[Entry], *, is_deep: bool) -> None:
    """`is_deep` says whether a plain folder was listed with the folders inside it."""
    if files.listed_in or files.modified_after or files.modified_before:
        return
    parsed = Pattern(files.path)
    base = parsed.base
    pattern = files.path if is_deep or parsed.is_wild else f"{Files.escape(base)}/*"
    listing = Listing(pattern, bool(files.recursive), " ".join(map(_name_of, found)))
    note_effect(Effect("read", FILES, store.address(base).rstrip("/") + "/", is_prefix=True, listing=listing))


def without_new_files(files: Files, store: FileStore, found: list[Entry]) -> list[Entry]:
    """For a step that reads a folder."""
    loads = [load for load in reused_loads() if not load.only_listed]
    left = _without(found, [file for file in found for load in loads if _is_new(store, file, load)])
    if len(left) < len(found) and (
        (not left and not files.allow_empty) or _has_lost_files(files, found, loads)
    ):
        raise Fail(
            f"{min({*found} - {*left}).path} came after an earlier step had loaded its folder, and this "
            "rerun reuses that step. If the file is the repair, rerun with `--allow keep` to load it only "
            "from here on, or with `--from` that step to load it there too. Otherwise take it out for now.",
            "SourceChanged",
        )
    return left


def _has_lost_files(files: Files, found: list[Entry], loads: list[ReusedLoad]) -> bool:
    """Whether a file is gone that the failed step had found, so that a new one may be in its place."""
    listings = (read.listing for load in loads for read in load.read_anew)
    names = set(map(_name_of, found))
    return any(_parsed(each)[1] - names for each in listings if each and each.pattern == files.path)


def without_unloaded_files(selection: Selection) -> Selection:
    """For a step that deletes or moves files."""
    store = selection.store
    late = [
        file
        for load in reused_loads()
        for file in selection.files
        if _is_rewritten(store, file, load) or (_is_new(store, file, load) and not selection.is_one_file)
    ]
    return replace(selection, files=_without(selection.files, late))


def _without(found: list[Entry], late: list[Entry]) -> list[Entry]:
    if not late:
        return found
    _log.warning("%s came after its folder had been loaded, and is left for the next run.", late[0].path)
    dropped = set(late)
    return [file for file in found if file not in dropped]


def _is_new(store: FileStore, file: Entry, load: ReusedLoad) -> bool:
    if (listing := load.read.listing) is None or _may_be_its_own(file, load):
        return False
    pattern, names = _parsed(listing)
    if file.is_folder or _name_of(file) in names or not pattern.matches(file.path):
        return False
    read = _read_of(store, file)
    by_name = (each for each in load.read_anew if load.only_listed or not each.is_prefix)
    return load.read.overlaps(read) and not any(map(read.overlaps, by_name))


def _is_rewritten(store: FileStore, file: Entry, load: ReusedLoad) -> bool:
    if _time_of(file) <= load.ended or _may_be_its_own(file, load):
        return False
    if (listing := load.read.listing) and _name_of(file) not in _parsed(listing)[1]:
        return False
    read = _read_of(store, file)
    return load.read.overlaps(read) and not any(map(read.overlaps, load.read_anew))


def _may_be_its_own(file: Entry, load: ReusedLoad) -> bool:
    return (
        load.ended - _CLOCK_LAG < _time_of(file) <= load.own_until
        or _time_of(file) > load.planned - _CLOCK_LAG
    )


@lru_cache(maxsize=16)
def _parsed(listing: Listing) -> tuple[Pattern, set[str]]:
    return Pattern(listing.pattern, listing.is_recursive), set(listing.names.split())


def _name_of(file: Entry) -> str:
    return digest(file.path)[:10]


def _time_of(file: Entry) -> float:
    return file.modified.timestamp() if file.modified else 0


def _read_of(store: FileStore, file: Entry) -> Effect:
    return Effect("read", FILES, without_project_folder(store.address(file.path)))
