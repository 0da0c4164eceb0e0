"""A project's own file store, row store and format. They use only the documented import paths."""

import io
import json
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass
from uuid import uuid4

import pyarrow as pa

from activities import copy, lookup
from headrace import Fail, Files, Run, current_step, pipeline
from headrace.formats import Format, FormatHandler
from headrace.settings import Setting
from headrace.stores import Reader, Sink, Store, Writer
from headrace.stores.files import Changed, Entry, FileStore


@dataclass(frozen=True)
class Arrow(Format):
    compression: str | None = None

    extensions = (".arrows",)
    has_column_types = True


class ArrowHandler(FormatHandler[Arrow]):
    formats = (Arrow,)

    def batches(self):
        with self.open() as stream, pa.ipc.open_stream(stream) as file:
            yield pa.RecordBatch.from_pylist([], file.schema)
            yield from file

    @classmethod
    def write(cls, format, schema, batches, out):
        with pa.ipc.new_stream(
            out, schema, options=pa.ipc.IpcWriteOptions(compression=format.compression)
        ) as file:
            for batch in batches:
                file.write_batch(batch)


@contextmanager
def transaction(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table if not exists files (path primary key, version, content)")
        database.execute("create table if not exists lists (name primary key)")
        database.execute("create table if not exists items (list, step, record)")
        yield database


class Crate(FileStore):
    """Files inside one SQLite database, as in `crate:/data/files.db`."""

    schemes = ("crate",)

    def _query(self, statement, *values):
        with transaction(self.connection.value.removeprefix("crate:")) as database:
            return database.execute(statement, values).fetchall()

    def address(self, path):
        return f"{self.connection.value}/{path}".rstrip("/")

    def file(self, path):
        found = self._query("select path, length(content), version from files where path = ?", path)
        return Entry(*found[0]) if found else None

    def children(self, folder, prefix=""):
        start = f"{folder}/" if folder else ""
        paths = [path for (path,) in self._query("select path from files") if path.startswith(start + prefix)]
        for name in sorted({path.removeprefix(start).partition("/")[0] for path in paths}):
            yield self.file(start + name) or Entry(start + name, is_folder=True)

    def open(self, file):
        found = self._query(
            "select content from files where path = ? and version = ?", file.path, file.version
        )
        if not found:
            raise Changed(file.path)
        return io.BytesIO(found[0][0])

    @contextmanager
    def open_to_replace(self, path):
        yield (out := io.BytesIO())
        current_step().stop.before_commit()
        self._query("replace into files values (?, ?, ?)", path, uuid4().hex, out.getvalue())

    def delete(self, file):
        current_step().stop.before_commit()
        self._query("delete from files where path = ? and version = ?", file.path, file.version)
        if self.file(file.path):
            raise Changed(file.path)


@dataclass(frozen=True)
class Documents(Sink):
    """A named list of JSON documents, in the SQLite file that the setting DOCUMENTS names."""

    name: str


class DocumentList(Reader, Writer):
    def __init__(self, name):
        self.name = name

    def exists(self):
        with transaction(Setting("DOCUMENTS").read()) as database:
            return bool(database.execute("select 1 from lists where name = ?", [self.name]).fetchall())

    def records(self):
        if not self.exists():
            raise Fail(f"There is no list called {self.name}.", "TableNotFound")
        with transaction(Setting("DOCUMENTS").read()) as database:
            for (record,) in database.execute("select record from items where list = ?", [self.name]):
                yield json.loads(record)

    def write(self, rows, load):
        if load.mode == "upsert" or load.before:
            raise Fail("Documents can only be appended to or replaced.", "InvalidOption")
        step = current_step()
        with transaction(Setting("DOCUMENTS").read()) as database:
            database.execute("replace into lists values (?)", [self.name])
            database.execute(
                "delete from items where list = ? and (step = ? or ?)",
                [self.name, step.key, load.mode == "replace"],
            )
            items = ((self.name, step.key, json.dumps(row)) for batch in rows for row in batch.to_pylist())
            written = rows.written(database.executemany("insert into items values (?, ?, ?)", items).rowcount)
            step.stop.before_commit()
        return written


class DocumentStore(Store[Documents]):
    datasets = (Documents,)

    def reader(self):
        return DocumentList(self.dataset.name)

    writer = reader

    def location(self):
        return "documents", self.dataset.name


@pipeline
async def through_our_own(run: Run):
    await copy(Files("landing/*.csv"), Files("kept/", Arrow(compression="zstd"), "crate"))
    await copy(Files("kept/*.arrows", connection="crate"), Documents("orders"), move=True)
    left = await lookup(Files("kept/*", connection="crate", allow_empty=True))
    return [dict(row) for row in await lookup(Documents("orders"))], len(left)
