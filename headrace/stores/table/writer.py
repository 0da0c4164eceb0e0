"""A table as a sink.

Table Storage has no transaction beyond 100 entities, so every row is checked and set aside before the
first is sent. That also sorts them by partition, which is what fills the batches.
"""

import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

from headrace.core import codec
from headrace.core.current_step import services
from headrace.core.errors import Fail
from headrace.datasets import Table
from headrace.rows.source import Record, Written
from headrace.rows.stream import RowStream
from headrace.stores.base import Load, Writer
from headrace.stores.table.entities import Entities
from headrace.stores.table.service import PARTITION_KEY, ROW_KEY, TIMESTAMP, Action, Service, open_table

_MOST_IN_A_BATCH = 100
_LARGEST_BATCH = 3_000_000  # The service takes 4 MB, with headers and type marks that are not counted here.
_AT_ONCE = 8

type Traced = tuple[Record, str]
"""An entity and where in the source it came from."""


class TableWriter(Writer):
    def __init__(self, sink: Table, address: Callable[[], str]) -> None:
        self.sink = sink
        self._address = address

    def write(self, rows: RowStream, load: Load) -> Written:
        if load.before or self.sink.filter:
            option = "before=" if load.before else "filter="
            raise Fail(f"A sink in Table Storage cannot have {option}. Leave it out.", "InvalidOption")
        entities = Entities(rows, self.sink, load)
        table = open_table(self.sink)
        if not (exists := table.exists()) and not load.create:
            raise table.missing(" To have it made, pass create=True.")
        # An empty name is a temporary file.
        with closing(sqlite3.connect("")) as scratch, ExitStack() as held:
            count = _set_aside(entities, scratch, rows)
            if load.mode == "replace":  # Two at once would each delete what the other wrote.
                held.enter_context(services().leasing("tables", [self._address()]))
            if not exists:
                table.create()
            stored = scratch.execute("SELECT entity, origin FROM entities ORDER BY partition_key, row_key")
            batches = _batches((codec.decode(text), origin, len(text)) for text, origin in stored)
            if load.mode == "append" and entities.row_column:
                for entity, origin in _in_parallel(lambda batch: _add(table, batch), batches):
                    rows.refuse(
                        origin,
                        entity,
                        'The table has another entity with these keys. To change it, use mode="upsert".',
                    )
                    count -= 1
            else:
                _submit(table, "merge" if load.mode == "upsert" and self.sink.merge else "replace", batches)
            if load.mode == "replace":  # Last, so that a failure leaves too much rather than too little.
                others = (old for old in table.entities(keys_only=True) if not _origin_of(scratch, old))
                _submit(table, "delete", _batches((old, "", 0) for old in others))
        return rows.written(count)


def _set_aside(entities: Entities, scratch: sqlite3.Connection, rows: RowStream) -> int:
    scratch.execute(
        "CREATE TABLE entities (partition_key, row_key, entity, origin, UNIQUE (partition_key, row_key))"
    )
    for entity, origin in entities:
        values = (entity[PARTITION_KEY], entity[ROW_KEY], codec.encode(entity), origin)
        try:
            scratch.execute("INSERT INTO entities VALUES (?, ?, ?, ?)", values)
        except sqlite3.IntegrityError:
            rows.refuse(
                origin, entity, f"It has the same partition key and row key as {_origin_of(scratch, entity)}."
            )
    return scratch.total_changes


def _origin_of(scratch: sqlite3.Connection, entity: Record) -> str | None:
    query = "SELECT origin FROM entities WHERE partition_key = ? AND row_key = ?"
    found = scratch.execute(query, (entity[PARTITION_KEY], entity[ROW_KEY])).fetchone()
    return found[0] if found else None


def _batches(entities: Iterable[tuple[Record, str, int]]) -> Iterator[list[Traced]]:
    batch: list[Traced] = []
    total = 0
    for entity, origin, size in entities:
        size += 50 * len(entity)
        is_full = len(batch) == _MOST_IN_A_BATCH or total + size > _LARGEST_BATCH
        if batch and (is_full or entity[PARTITION_KEY] != batch[0][0][PARTITION_KEY]):
            yield batch
            batch, total = [], 0
        batch.append((entity, origin))
        total += size
    if batch:
        yield batch


def _in_parallel[R](send: Callable[[list[Traced]], list[R]], batches: Iterable[list[Traced]]) -> Iterator[R]:
    with ThreadPoolExecutor(_AT_ONCE, "headrace-table") as pool:
        sending: deque[Future[list[R]]] = deque()
        for batch in batches:
            if len(sending) == _AT_ONCE:
                yield from sending.popleft().result()
            sending.append(pool.submit(send, batch))
        for future in sending:
            yield from future.result()


def _submit(table: Service, action: Action, batches: Iterable[list[Traced]]) -> None:
    deque(
        _in_parallel(lambda batch: [table.submit(action, [entity for entity, _ in batch])], batches), maxlen=0
    )


def _add(table: Service, batch: list[Traced]) -> list[Traced]:
    """Create the entities, and return those whose keys are taken. An identical one is an earlier try's."""
    if table.submit("create", [entity for entity, _ in batch]):
        return []
    if len(batch) > 1:
        return [clash for traced in batch for clash in _add(table, [traced])]
    entity = batch[0][0]
    found = table.get(entity[PARTITION_KEY], entity[ROW_KEY]) or {}
    found.pop(TIMESTAMP, None)
    # Encoded, NaN equals itself and True is not 1.
    return [] if codec.encode(sorted(found.items())) == codec.encode(sorted(entity.items())) else batch
