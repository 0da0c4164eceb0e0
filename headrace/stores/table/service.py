"""What the reader and the writer need of a table, wherever it is kept."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, Literal

from headrace.core.current_step import in_this_step
from headrace.core.errors import Fail, did_you_mean
from headrace.datasets import Table
from headrace.rows.source import Record
from headrace.stores.connections import local_folder, resolve

PARTITION_KEY, ROW_KEY, TIMESTAMP = "PartitionKey", "RowKey", "Timestamp"

type Action = Literal["create", "merge", "replace", "delete"]


class Service(ABC):
    """Entities are plain dicts, with Python's own types."""

    address: str
    """The same text for the same account, through whichever connection it is reached."""

    def __init__(self, name: str, connection: str) -> None:
        self.name = name
        self.connection = connection
        # The writer has threads of its own.
        self._as_step: Callable[..., Any] = in_this_step(operator.call)

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def create(self) -> None:
        """Create the table unless it exists."""

    @abstractmethod
    def entities(self, condition: str | None = None, *, keys_only: bool = False) -> Generator[Record]:
        """Those that match an OData filter, in key order."""

    def get(self, partition_key: str, row_key: str) -> Record | None:
        found: Record | None = self._as_step(self._get, partition_key, row_key)
        return found

    def submit(self, action: Action, entities: list[Record]) -> bool:
        """Change up to 100 entities of one partition, all or none. False if one to create exists."""
        return bool(self._as_step(self._submit, action, entities))

    @abstractmethod
    def _get(self, partition_key: str, row_key: str) -> Record | None: ...

    @abstractmethod
    def _submit(self, action: Action, entities: list[Record]) -> bool: ...

    def missing(self, advice: str = "") -> Fail:
        similar = did_you_mean(self.name, self.tables())
        return Fail(
            f"The connection '{self.connection}' has no table '{self.name}'.{similar}{advice}",
            "TableNotFound",
        )


def open_table(table: Table) -> Service:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]{2,62}", table.name) or table.name.lower() == "tables":
        raise Fail(
            f"{table.name[:100]!r} cannot name a table in Table Storage. Use 3 to 63 letters and digits, "
            "starting with a letter.",
            "InvalidName",
        )
    resolved = resolve(table.connection, "table")
    if folder := local_folder(resolved):
        from headrace.stores.table.local import LocalTable

        return LocalTable(table.name, resolved.name, folder)
    from headrace.stores.table.azure import AzureTable

    return AzureTable(table.name, resolved)
