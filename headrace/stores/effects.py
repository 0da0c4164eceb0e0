"""Says, as effects, what reading a dataset or loading one touches."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from headrace.datasets import Files, Http, Sink, Source, Sql, Table
from headrace.engine.effects import Effect, Kind, note_effect
from headrace.stores.base import Load
from headrace.stores.files import FileStore, clean_path, open_store
from headrace.stores.selection import Pattern, Selection, has_extension, select, stated_as_file

FILES = "files"
_KINDS: dict[str, Kind] = {"append": "append", "upsert": "update", "replace": "replace"}


def note_files(kind: Kind, store: FileStore, paths: Iterable[str]) -> None:
    for path in paths:
        note_effect(Effect(kind, FILES, store.address(path)))


def note_path_read(store: FileStore, path: str, *, is_file: bool) -> None:
    address = store.address(path)
    note_effect(Effect("read", FILES, address if is_file else address.rstrip("/") + "/", not is_file))


def note_read(source: Source) -> None:
    """It reaches no store, so whether a path is a file goes by its name until `select_to_read` has looked."""
    match source:
        case Files():
            store, pattern = open_store(source.connection), Pattern(source.path)
            if source.listed_in:
                note_path_read(store, clean_path(source.listed_in), is_file=True)
            is_file = False if pattern.is_wild or source.listed_in else stated_as_file(source)
            note_path_read(
                store, pattern.base, is_file=has_extension(pattern.base) if is_file is None else is_file
            )
        case Sql():
            from headrace.stores.sql.effects import SqlEffects

            SqlEffects(source.connection).note_source(source)
        case Table():
            _note_table("read", source)
        case Http():
            from headrace.http.prepare import own_url

            url = urlsplit(own_url(source))
            note_effect(Effect("read", f"{url.scheme}://{url.netloc.rpartition('@')[2]}".lower()))


def select_to_read(files: Files) -> Selection:
    """`select`, which also notes a file named like a folder, or a folder named like a file."""
    selection = select(files)
    pattern = Pattern(files.path)
    if selection.is_one_file != has_extension(pattern.base):
        note_path_read(selection.store, pattern.base, is_file=selection.is_one_file)
    return selection


def note_load(sink: Sink, load: Load) -> None:
    """Of a table. Files are noted where their names are known."""
    match sink:
        case Sql(table=str(table)):
            from headrace.stores.sql.effects import SqlEffects

            effects = SqlEffects(sink.connection)
            if load.before:
                effects.note_script(load.before)
            effects.note_table(_KINDS[load.mode], table)
        case Table():
            _note_table(_KINDS[load.mode], sink)


def _note_table(kind: Kind, table: Table) -> None:
    from headrace.stores.table.service import open_table

    note_effect(Effect(kind, f"tables:{open_table(table).address}", table.name.lower()))
