"""A table in Azure Table Storage."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from headrace.datasets.base import Sink
from headrace.datasets.connection import Connection


@dataclass(frozen=True)
class Table(Sink):
    """The table `name` in the Table Storage of `connection`. `parameters` are the filter's values.

    Example:
        Table("people", filter="PartitionKey eq @team", parameters={"team": "red"})
    """

    name: str
    connection: Connection = "storage"
    _: KW_ONLY
    filter: str | None = None
    """As a source, only the entities that match this OData filter, with `@name` for each parameter."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    partition_key: str | None = None
    """As a sink, the column that gives the partition key. None takes the one named PartitionKey, if any."""
    partition: str = "default"
    """The partition key when no column gives it."""
    row_key: str | None = None
    """As a sink, the column that gives the row key. None takes the one named RowKey, or else makes keys."""
    merge: bool = True
    """Whether an upsert keeps the properties that the row has no value for, or removes them."""
