"""The one interface for writing rows. With `rows.source.Reader`, it lets any source reach any sink."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from headrace.rows.source import Written

if TYPE_CHECKING:
    from headrace.rows.stream import RowStream

type Mode = Literal["append", "replace", "upsert"]


@dataclass(frozen=True)
class Load:
    """How `copy` was asked to write to a table."""

    mode: Mode = "append"
    keys: tuple[str, ...] = ()
    """The columns that an upsert matches on; empty means the table's own key."""
    before: str | None = None
    """A statement to run first, in the same transaction."""
    create: bool = False
    """Create the table when it is missing."""


class Writer(ABC):
    """A sink for rows. Constructing one does no I/O."""

    @abstractmethod
    def write(self, rows: "RowStream", load: Load) -> Written:
        """Write every row, or raise. Repeating it with the same `current_step().key` adds no row.

        A part of `load` that the store cannot honour is refused by name.
        """

    def recorded(self) -> Written | None:
        """What an earlier delivery of this step committed, if the store keeps such a record."""
        return None
