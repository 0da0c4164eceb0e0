"""Any number of rows as one value, whose pages are stored apart and loaded as they are read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain
from typing import Any, NoReturn, Self, overload

from headrace.core import codec, outages
from headrace.core.current_step import current_step
from headrace.core.redaction import MASK
from headrace.engine.values import secret_texts
from headrace.engine.values.packing import (
    Values,
    open_page,
    pipeline_values,
    running_step_values,
    step_values,
)
from headrace.rows.names import match_names

_PAGE = 1000
_SHOWN = 20


class Row(dict[str, Any]):
    """A read-only mapping from column to value, whose lookups forgive letter case and spacing.

    Example:
        Row({"Email Address": "ana@example.com"})["email_address"]
    """

    def _spelling(self, column: object) -> str | None:
        if super().__contains__(column):
            return str(column)
        return match_names([column], list(self)).get(column) if isinstance(column, str) else None

    def __missing__(self, column: str) -> Any:
        if (name := self._spelling(column)) is None:
            raise KeyError(f"no column {column!r}; the row has {', '.join(map(repr, self))}")
        return self[name]

    def __contains__(self, column: object) -> bool:
        return self._spelling(column) is not None

    def get(self, column: str, default: Any = None, /) -> Any:
        return self[column] if column in self else default  # noqa: SIM401

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a looked-up row cannot be changed; make a copy with dict(row)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return Row, (dict(self),)

    def to_stored(self) -> dict[str, Any]:
        return dict(self)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls(stored)

    to_shown = to_stored


class _Page:
    """A stored page, which tells the step or the pipeline that reads a row what is secret in it."""

    def __init__(self, stored: str, group: str) -> None:
        self.stored = stored
        self._group = group
        self._is_hidden, self._secrets, self._rows = open_page(stored, group)
        self._told: Values | None = None

    def row(self, offset: int, step: Values | None) -> Row:
        row = self._rows[offset]
        if self._is_hidden:
            self._reader(step).follow_in_page(self.stored, secret_texts.of_row(row))
        elif self._secrets and (reader := self._reader(step)) is not self._told:
            reader.follow_in_page(self.stored, self._secrets)
            self._told = reader
        return Row(row)

    def _reader(self, step: Values | None) -> Values:
        if outages.running.get() == "pipeline":
            return pipeline_values.get()
        return running_step_values() or step or Values(self._group)

    def shown(self, offset: int) -> Any:
        if self._is_hidden:
            return MASK
        values = Values(self._group)
        values.absorb(self._secrets)
        return values.show(codec.encode(self._rows[offset]))


class Rows(Sequence[Row]):
    """A sequence of `rows`, as `lookup` returns. Use it as a list; a large one is read page by page.

    Example:
        Rows.collect({"id": number} for number in range(1_000_000))  # As an activity's result.
    """

    def __init__(self, rows: Iterable[Mapping[str, Any]] = ()) -> None:
        self._held = [Row(row) for row in rows]
        # When there are pages, the rows are `_count` of theirs, starting `_skip` rows into the first.
        self._pages: list[str] = []
        self._group = ""
        self._skip = 0
        self._count = len(self._held)
        self._open_page: _Page | None = None
        # Inside an activity, so that the step also hears of the secrets that its other threads read.
        self._of_step: Values | None = None

    @classmethod
    def collect(cls, rows: Iterable[Mapping[str, Any]]) -> Self:
        """Inside an activity, gather any number of rows while holding only a page in memory."""
        pages = batched(rows, _PAGE, strict=False)
        first = next(pages, ())
        if len(first) < _PAGE:
            return cls(first)
        step = current_step()
        values = step_values(step.group)
        stored, count = [], 0
        for page in chain([first], pages):
            plain = [row if type(row) is dict else dict(row) for row in page]
            stored.append(values.pack_page(plain, hide=step.secret_output))
            count += len(page)
        return cls.from_stored({"group": step.group, "pages": stored, "skip": 0, "count": count})

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Rows": ...
    def __getitem__(self, index: int | slice) -> "Row | Rows":
        if isinstance(index, slice):
            return self._slice(range(self._count)[index])
        if not -self._count <= index < self._count:
            raise IndexError(f"there is no row {index} among {self._count} rows")
        if not self._pages:
            return self._held[index]
        number, offset = divmod(self._skip + index % self._count, _PAGE)
        if (page := self._open_page) is None or page.stored != self._pages[number]:
            page = self._open_page = _Page(self._pages[number], self._group)
        return page.row(offset, self._of_step)

    def _slice(self, wanted: range) -> "Rows":
        if not self._pages or not wanted or wanted.step != 1:
            return Rows(self[index] for index in wanted)
        first, skip = divmod(self._skip + wanted[0], _PAGE)
        pages = self._pages[first : (self._skip + wanted[-1]) // _PAGE + 1]
        part = Rows.from_stored({"group": self._group, "pages": pages, "skip": skip, "count": len(wanted)})
        part._of_step = self._of_step
        return part

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(self._count))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rows | list):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return f"Rows({self._count:,} rows)" if self._count > _SHOWN else f"Rows({list(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows.from_stored, (self.to_stored(),)

    def to_stored(self) -> Any:
        if not self._pages:
            return [dict(row) for row in self._held]
        return {"group": self._group, "pages": self._pages, "skip": self._skip, "count": self._count}

    @classmethod
    def from_stored(cls, stored: Any) -> Self:
        if isinstance(stored, list):
            return cls(stored)
        rows = cls()
        rows._group, rows._pages = stored["group"], stored["pages"]
        rows._skip, rows._count = stored["skip"], stored["count"]
        rows._of_step = running_step_values()
        return rows

    def to_shown(self) -> Any:
        if not self._pages:
            return self.to_stored()
        pages = self._pages[: (self._skip + _SHOWN - 1) // _PAGE + 1]
        opened = [_Page(page, self._group) for page in pages]
        places = (divmod(self._skip + index, _PAGE) for index in range(min(_SHOWN, self._count)))
        return {"count": self._count, "firstRows": [opened[number].shown(at) for number, at in places]}
