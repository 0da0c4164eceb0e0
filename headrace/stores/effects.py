"""Says, as effects, what reading a dataset or loading one touches."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from headrace.core.effects import FILES, Effect, Kind, note_effect
from headrace.core.errors import Fail
from headrace.datasets import Files, Http, Sink, Source, Sql, Table
from headrace.stores.base import Load
from headrace.stores.files.base import FileStore, clean_path, open_store
from headrace.stores.files.selection import (
    Pattern,
    Selection,
    has_extension,
    plain_path,
    select,
    stated_as_file,
)
from headrace.stores.files.versions import require_not_gone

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
            note_effect(table_effect("read", source))
        case Http():
            from headrace.http.prepare import own_url

            url = urlsplit(own_url(source))
            note_effect(Effect("read", f"{url.scheme}://{url.netloc.rpartition('@')[2]}".lower()))


def select_to_read(files: Files) -> Selection:
    """`select` for a step that reads. It notes a file named like a folder, or a folder named like a file."""
    pattern = Pattern(files.path)
    try:
        selection = select(files)
    except Fail as failure:
        if failure.code == "SourceNotFound" and not pattern.is_wild:
            require_not_gone(files, open_store(files.connection), pattern.base, None)
        raise
    for file in selection.files:
        require_not_gone(files, selection.store, file.path, file)
    if selection.is_one_file != has_extension(pattern.base):
        note_path_read(selection.store, pattern.base, is_file=selection.is_one_file)
    return selection


def note_load(sink: Sink, load: Load) -> None:
    """Of a table. Files are noted where their names are known."""
    if isinstance(sink, Sql) and load.before:
        from headrace.stores.sql.effects import SqlEffects

        SqlEffects(sink.connection).note_script(load.before)
    if isinstance(sink, Table) or (isinstance(sink, Sql) and sink.table):
        note_effect(table_effect(_KINDS[load.mode], sink))


def table_effect(kind: Kind, table: Sql | Table) -> Effect:
    if isinstance(table, Sql):
        from headrace.stores.sql.effects import SqlEffects
        from headrace.stores.sql.syntax import Name

        return SqlEffects(table.connection).effect(kind, Name.parse(table.table or ""))
    from headrace.stores.table.service import open_table

    return Effect(kind, f"tables:{open_table(table).address}", table.name.lower())


def place_of(sink: Sink) -> str:
    """The same text for the same table, file or folder, however the dataset spells it."""
    if isinstance(sink, Files):
        return open_store(sink.connection).address(plain_path(sink, "A sink"))
    table = table_effect("append", sink)
    return f"{table.store}/{table.path}"
