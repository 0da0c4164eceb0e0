"""Small records in the state store that several instances change at once."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from headrace.core.stored import Record, encode
from headrace.core.versions import refuse_newer
from headrace.state import Entry, state

FORMAT = 1


class Versioned(Record, kw_only=True):
    format: int

    def __post_init__(self) -> None:
        refuse_newer("A trigger's record", self.format, FORMAT)


@dataclass(frozen=True)
class Stored[R: Versioned]:
    """The address of one record in the state store."""

    partition: str
    key: str
    kind: type[R]

    def read(self) -> R | None:
        entry = state().get(self.partition, self.key)
        return entry and self.decode(entry)

    def decode(self, entry: Entry) -> R:
        return msgspec.json.decode(entry.body, type=self.kind)

    def create(self, record: R) -> bool:
        """Write it unless there is one. Of several callers exactly one gets True."""
        return state().insert(self.partition, Entry(self.key, encode(record)))

    def write(self, record: R) -> None:
        """For what can be worked out again: a power cut may undo it."""
        state().put(self.partition, [Entry(self.key, encode(record))], sync=False)

    def read_or_create(self, first: R) -> R:
        while (record := self.read()) is None:
            self.create(first)
        return record

    def change[T](self, edit: Callable[[R], T]) -> T:
        """Have `edit` change the record in place, and again if somebody else changed it meanwhile.

        It gives what `edit` gave, and raises LookupError if there is no record.
        """
        while entry := state().get(self.partition, self.key):
            record = self.decode(entry)
            result = edit(record)
            body = encode(record)
            if body == entry.body or state().replace(self.partition, entry._replace(body=body)):
                return result
        raise LookupError(f"{self.partition} has no {self.key}")
