"""Gets converted rows into a table, and finds the ones that the database refuses."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from headrace.core.errors import Fail
from headrace.rows.source import Record
from headrace.rows.stream import RowStream
from headrace.stores.sql.database import ROW_NUMBER, Database, unwrap
from headrace.stores.sql.tables import Target, clause

_PAGE = 20_000

type Refusal = tuple[int, Record, str]
"""A row's number, its values and the reason."""


class Loader:
    """Rows are numbered from 0 as they are read, so that one can be traced to its file much later."""

    def __init__(
        self,
        database: Database,
        connection: sa.Connection,
        target: Target,
        rows: RowStream,
        afterwards: ExitStack,
    ) -> None:
        self.database = database
        self.connection = connection
        self.target = target
        self.rows = rows
        self.afterwards = afterwards
        self.names = [name for name in rows.schema.names if not target.columns[name].computed]
        if ROW_NUMBER in map(str.lower, self.names):
            raise Fail(f"A column named {ROW_NUMBER} cannot be loaded. Give it another name.", "InvalidName")
        self._count = 0
        self._refused = 0
        self._origins: list[tuple[int, Callable[[int], str]]] = []

    def insert(self) -> int:
        if not self.names:  # A source such as an empty JSON array.
            return 0
        key = list(self.target.key)
        # Skipping rows that are there already is common enough to be done for all at once.
        skips_known = self.rows.skipping and key and set(key) <= set(self.names)
        if self.database.loads_directly and not skips_known:
            self._send(
                lambda part: self.database.insert(self.connection, self.target.name, part.select(self.names))
            )
        else:
            stage, insert_all = self._stage()
            if skips_known:
                is_known = (
                    sa.exists().where(_same(clause(self.target.name, key), stage, key)).correlate(stage)
                )
                self._refuse_where(stage, is_known, f"The table already has a row with this {', '.join(key)}")
            self._move(stage, lambda chosen: self._insert_from(stage, stage, chosen), insert_all)
        return self._count - self._refused

    def upsert(self, keys: list[str]) -> int:
        """An update and an insert, which unlike the dialects' own upserts need no unique index."""
        stage, _ = self._stage()
        for key in keys:
            self._refuse_where(stage, stage.c[key].is_(None), f"The key '{key}' is empty")
        self._refuse_repeats(stage, keys)
        table = clause(self.target.name, self.names)
        matches = _same(table, stage, keys)
        fixed = {*keys, *(column.name for column in self.target.columns.values() if column.identity)}
        changes = {table.c[name]: stage.c[name] for name in self.names if name not in fixed}

        def merge(chosen: sa.ColumnElement[bool]) -> None:
            if changes:
                self.connection.execute(table.update().values(changes).where(matches, chosen))
            self._insert_from(stage, stage.outerjoin(table, matches), chosen & table.c[keys[0]].is_(None))

        self._move(stage, merge)
        return self._count - self._refused

    def _chunks(self) -> Iterator[pa.RecordBatch]:
        """The numbered rows, in portions of the dialect's `chunk_bytes`."""
        pending: list[pa.RecordBatch] = []
        size = 0
        for batch in self.rows:
            first, self._count = self._count, self._count + batch.num_rows
            self._origins.append((first, self.rows.locator()))
            pending.append(
                self._screened(
                    batch.select(self.names).append_column(ROW_NUMBER, pa.arange(first, self._count))
                )
            )
            size += batch.nbytes
            if size >= self.database.chunk_bytes:
                yield pa.concat_batches(pending)
                pending, size = [], 0
        if pending:
            yield pa.concat_batches(pending)

    def _screened(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name in self.names:
            for is_doubtful, reason in self.database.doubts(self.target.columns[name], batch[name]):
                if pc.any(is_doubtful).as_py():
                    for row in batch.filter(is_doubtful).to_pylist():
                        self._refuse(row.pop(ROW_NUMBER), row, f"Column '{name}', {row[name]}: {reason}.")
                    batch = batch.filter(pc.invert(is_doubtful.fill_null(False)))
        return batch

    def _send(self, add: Callable[[pa.RecordBatch], None]) -> None:
        """Hand each chunk to the database on another thread, while this one reads and converts the next."""

        def send(chunk: pa.RecordBatch) -> list[Refusal]:
            failures = self._failures(lambda start, end: add(chunk[start:end]), 0, chunk.num_rows)
            found = ((chunk.slice(index, 1).to_pylist()[0], reason) for index, reason in failures)
            return [
                (row.pop(ROW_NUMBER), row, reason)
                for row, reason in islice(found, None if self.rows.skipping else 1)
            ]

        def settle(sending: Future[list[Refusal]] | None) -> None:
            for refusal in sending.result() if sending else ():
                self._refuse(*refusal)

        with ThreadPoolExecutor(1, "headrace-sql") as sender:
            sending = None
            for chunk in self._chunks():
                settle(sending)
                sending = sender.submit(send, chunk)
            settle(sending)

    def _failures(
        self, attempt: Callable[[int, int], None], start: int, end: int
    ) -> Iterator[tuple[int, str]]:
        """Write a range of rows. When the database refuses it, halve it until the rows at fault are found."""
        if start >= end:
            return
        try:
            with self.database.savepoint(self.connection):
                attempt(start, end)
            return
        except (sa.exc.DBAPIError, self.database.driver.Error) as wrapped:
            if not self.database.is_about_a_row(unwrap(wrapped)):
                raise
            reason = self.database.explain(unwrap(wrapped))
        if end - start == 1:
            yield start, reason
        else:
            middle = (start + end) // 2
            yield from self._failures(attempt, start, middle)
            yield from self._failures(attempt, middle, end)

    def _stage(self) -> tuple[sa.TableClause, str | None]:
        schema = pa.schema(self.rows.schema.field(name) for name in self.names)
        with self.database.staging(self.connection, self.target, schema, self.afterwards) as staging:
            self._send(staging.add)
        self.database.index(self.connection, staging.name)
        stage = clause(staging.name, [*self.names, ROW_NUMBER])
        for name in self.names:
            quoted = self.database.quote(name)
            for condition, reason in self.database.staged_doubts(self.target.columns[name], quoted):
                self._refuse_where(stage, sa.literal_column(condition), f"Column '{name}': {reason}")
        return stage, staging.insert_all

    def _insert_from(
        self, stage: sa.TableClause, source: sa.FromClause, chosen: sa.ColumnElement[bool]
    ) -> None:
        rows = sa.select(*(stage.c[name] for name in self.names)).select_from(source).where(chosen)
        self.database.insert_from(self.connection, self.target, rows.order_by(stage.c[ROW_NUMBER]))

    def _move(
        self,
        stage: sa.TableClause,
        write: Callable[[sa.ColumnElement[bool]], None],
        write_all: str | None = None,
    ) -> None:
        def attempt(start: int, end: int) -> None:
            if write_all and end - start == self._count:
                self.database.execute(self.connection, write_all)
            else:
                write(stage.c[ROW_NUMBER].between(start, end - 1))

        for number, reason in self._failures(attempt, 0, self._count):
            self._refuse_staged(stage, number, reason)

    def _refuse_where(self, stage: sa.TableClause, condition: sa.ColumnElement[Any], reason: str) -> None:
        number = stage.c[ROW_NUMBER]
        rows = sa.select(number, *(stage.c[name] for name in self.names)).order_by(number)
        for start in range(0, self._count, _PAGE):
            chosen = (number.between(start, start + _PAGE - 1), condition)
            if found := self.connection.execute(rows.where(*chosen)).all():
                for index, *values in found:
                    self._refuse(index, dict(zip(self.names, values, strict=True)), f"{reason}.")
                self.connection.execute(stage.delete().where(*chosen))

    def _refuse_repeats(self, stage: sa.TableClause, keys: list[str]) -> None:
        """A row that repeats an earlier row's key is a bad row, and does not silently replace it."""
        number = stage.c[ROW_NUMBER]
        first = sa.func.min(number).over(partition_by=[stage.c[key] for key in keys]).label("earliest")
        pairs = sa.select(number.label("later"), first).subquery()
        repeats = sa.select(pairs).where(pairs.c.later != pairs.c.earliest).order_by(pairs.c.later)
        for repeat, earliest in self.connection.execute(
            repeats if self.rows.skipping else repeats.limit(1)
        ).all():
            self._refuse_staged(
                stage, repeat, f"It has the same {', '.join(keys)} as {self._origin(earliest)}."
            )

    def _refuse_staged(self, stage: sa.TableClause, number: int, reason: str) -> None:
        is_the_row = stage.c[ROW_NUMBER] == number
        values = self.connection.execute(
            sa.select(*(stage.c[name] for name in self.names)).where(is_the_row)
        ).one()
        self._refuse(number, dict(zip(self.names, values, strict=True)), reason)
        self.connection.execute(stage.delete().where(is_the_row))

    def _refuse(self, number: int, row: Record, reason: str) -> None:
        self.rows.refuse(self._origin(number), row, reason)
        self._refused += 1

    def _origin(self, number: int) -> str:
        first, where = self._origins[bisect_right(self._origins, number, key=lambda origin: origin[0]) - 1]
        return where(number - first)


def _same(table: sa.TableClause, stage: sa.TableClause, keys: list[str]) -> sa.ColumnElement[bool]:
    return sa.and_(*(table.c[key] == stage.c[key] for key in keys))
