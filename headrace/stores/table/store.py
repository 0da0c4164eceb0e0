"""`Table` as a source and a sink."""

from collections.abc import Generator

from headrace.datasets import Table
from headrace.rows.source import Reader, Record
from headrace.stores.base import Store, Writer
from headrace.stores.table.filters import with_parameters
from headrace.stores.table.service import open_table


class TableStore(Store[Table]):
    def reader(self) -> Reader:
        return TableReader(self.dataset)

    def writer(self) -> Writer:
        from headrace.stores.table.writer import TableWriter  # It needs Arrow, which a lookup does not.

        return TableWriter(self.dataset, self.address)

    def location(self) -> tuple[str, str]:
        return f"tables:{open_table(self.dataset).address}", self.dataset.name.lower()


class TableReader(Reader):
    def __init__(self, source: Table) -> None:
        self.source = source
        self.name = f"the table '{source.name}'"
        self.stem = source.name

    def records(self) -> Generator[Record]:
        condition = with_parameters(self.source.filter or "", self.source.parameters)
        yield from open_table(self.source).entities(condition.strip() or None)

    def exists(self) -> bool:
        return open_table(self.source).exists()
