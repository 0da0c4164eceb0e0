"""Stores: where rows and files are read and written. Each loads its own libraries when first used."""

from headrace.core.errors import Fail
from headrace.datasets import Files, Http, Sink, Source, Sql, Table
from headrace.rows.source import Reader
from headrace.stores.base import Writer


def reader(source: Source) -> Reader:
    match source:
        case Files():
            from headrace.stores.files.rows import FilesReader

            return FilesReader(source)
        case Sql():
            from headrace.stores.sql.reader import SqlReader

            return SqlReader(source)
        case Table():
            from headrace.stores.table.reader import TableReader

            return TableReader(source)
        case Http():
            from headrace.stores.http.reader import HttpReader

            return HttpReader(source)
    raise _not_a_dataset(source, "source", "Files, Sql, Table or Http")


def writer(sink: Sink) -> Writer:
    match sink:
        case Files():
            from headrace.stores.files.rows import FilesWriter

            return FilesWriter(sink)
        case Sql():
            from headrace.stores.sql.writer import SqlWriter

            return SqlWriter(sink)
        case Table():
            from headrace.stores.table.writer import TableWriter

            return TableWriter(sink)
    raise _not_a_dataset(sink, "sink", "Files, Sql or Table")


def _not_a_dataset(value: object, role: str, kinds: str) -> Fail:
    hint = f' For a path, write Files("{value}").' if isinstance(value, str) else ""
    return Fail(f"A {role} is one of {kinds}, not {type(value).__name__}.{hint}", "InvalidDataset")
