"""What becomes of a row that cannot be read or written."""

import tempfile
from collections.abc import Generator
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property
from threading import Lock
from typing import IO, Self

from headrace.core.current_step import current_step
from headrace.datasets import Csv, Files
from headrace.formats.compression import compression_of
from headrace.formats.known import implied_format
from headrace.rows.json_values import ENCODER, loads
from headrace.rows.rejects import Rejects
from headrace.rows.source import BadRow, Reader, Record
from headrace.stores.base import Load
from headrace.stores.files.base import open_store
from headrace.stores.files.effects import note_files
from headrace.stores.files.rows import FilesWriter, file_to_write, numbered
from headrace.transfer.job import BadRowPolicy


class BadRows(Rejects):
    """Raises at the first bad row, or counts them all and keeps them for a file."""

    def __init__(self, policy: BadRowPolicy, part: int | None = None) -> None:
        """Each part of a copy that was split has a file of its own."""
        self._part = part
        self._policy = policy
        self._lock = Lock()  # A writer may refuse rows in one thread while it reads ahead in another.
        self._context = copy_context()  # Those threads do not know the step.
        self._file = ""
        self._saved = 0
        self.skipping = policy != "fail"
        self.is_held = False
        """While set, `save` waits: rewriting the file after each of many sources would be slow."""
        self.count = 0
        self.path: str | None = None

    @cached_property
    def _spool(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def add(self, row: BadRow) -> None:
        if not self.skipping:
            raise row.failure()
        record = row.record if isinstance(row.record, str) else ENCODER.encode(row.record).decode()
        entry = {"where": row.where, "column": row.column, "reason": row.reason, "row": record}
        with self._lock:
            self.count += 1
            if isinstance(self._policy, Files):
                if self.count == 1:
                    self._context.run(self._name_file, self._policy)
                self._spool.write(ENCODER.encode(entry) + b"\n")

    def _name_file(self, policy: Files) -> None:
        store = open_store(policy.connection)
        path = file_to_write(policy, store, f"skipped_{current_step().key}")
        if self._part is not None:
            path = numbered(path, self._part, compression_of(path, policy.compression))
        self._file = path
        note_files("replace", store, [path])

    def save(self) -> None:
        """Write the file, unless it already has every bad row."""
        if self.is_held or not isinstance(self._policy, Files) or self._saved == self.count:
            return
        from headrace.rows.stream import RowStream

        with self._lock:
            sink, path = self._policy, self._file
            if not sink.format and isinstance(implied_format(path, sink.compression), Csv):
                sink = replace(sink, format=Csv(guard_formulas=True))  # People open it in a spreadsheet.
            FilesWriter(sink, path=path).write(RowStream.of(_Spooled(self._spool)), Load())
            self.path, self._saved = path, self.count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_spool" in vars(self):
            self._spool.close()


class _Spooled(Reader):
    name = "the skipped rows"

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool

    def records(self) -> Generator[Record]:
        self._spool.seek(0)
        yield from map(loads, self._spool)
