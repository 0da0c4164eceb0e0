"""A table's entities as rows."""

from collections.abc import Generator

from headrace.datasets import Table
from headrace.rows.source import Reader, Record
from headrace.stores.table.filters import with_parameters
from headrace.stores.table.service import open_table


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
