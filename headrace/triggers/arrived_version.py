"""Holds a run that a file started to that version of it. Each later version has a run of its own."""

from functools import lru_cache

from headrace.core import codec
from headrace.core.current_step import current_step
from headrace.core.errors import Fail
from headrace.core.outages import shielded
from headrace.engine.authoring.run import ArrivedFile, Trigger
from headrace.state import records
from headrace.stores.files.base import Entry, FileStore, open_store
from headrace.triggers import own_writes
from headrace.triggers.attached import run_id_for, trigger_id


def occasion_of(path: str, etag: str) -> str:
    return f"{path}\0{etag}"


def arrived_at(store: FileStore, path: str) -> ArrivedFile | None:
    """The file that led to the running step, if it is the one at this path."""
    try:
        step = current_step()
    except Fail:
        return None
    file = _file_behind(step.run_id, step.group)
    if file is None or store.fold(file.name) != store.fold(path.rpartition("/")[2]):
        return None
    return file if open_store(file.connection).address(file.path) == store.address(path) else None


def is_gone(store: FileStore, path: str, found: Entry | None) -> bool:
    """Whether the file that started the run has been deleted, or replaced by anyone but the run itself."""
    if (arrived := arrived_at(store, path)) is None:
        return False
    if found is None:
        return True
    return own_writes.etag_of(found) != arrived.etag and not own_writes.is_by_this_run(store, found)


@lru_cache(maxsize=256)
@shielded
def _file_behind(run_id: str, group: str) -> ArrivedFile | None:
    # A child that was rerun by itself has only the group. A rerun outlives a purge of the group's first run.
    run = records.load_run(group) or own_writes.topmost_run(run_id)
    if run is None:
        return None
    trigger: Trigger = codec.decode(run.spec.trigger)
    if (file := trigger.file) is None:
        return None
    # A trigger that a test made by hand has no real version, so its run's id is not derived from one.
    source = trigger_id(run.spec.pipeline, trigger.name)
    return file if group == run_id_for(source, occasion_of(file.path, file.etag)) else None
