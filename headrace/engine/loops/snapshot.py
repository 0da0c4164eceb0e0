"""Notices whether any of a set of objects has been changed."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from types import CellType, FunctionType
from typing import Any

from headrace.engine.loops.kinds import is_mutable, is_users, per_type
from headrace.engine.loops.pickling import Variables, Writer, content_of

_COLLECTIONS = (list, set, deque)


class Snapshot:
    """It compares by identity, so that an object replaced by an equal one counts as a change too."""

    def __init__(self, objects: Iterable[Any], cell: CellType | None = None) -> None:
        """`objects` has to list the inner objects as well."""
        self._cell = cell or CellType()
        self._dicts: list[dict[Any, Any]] = []
        self._collections: list[Any] = []
        self._slots: list[tuple[Any, str]] = []
        self._opaque: list[Any] = []
        for each in objects:
            self._watch(each)
        self._lengths = self._measure()
        self._contents = list(self._walk())
        self._pickled = self._pickle()

    def _watch(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            return
        if isinstance(value, dict):
            self._dicts.append(value)
        elif isinstance(value, _COLLECTIONS):
            self._collections.append(value)
        elif is_mutable(kind) and not _is_all_users(kind):
            self._opaque.append(value)
        if is_users(value.__module__ if kind is FunctionType else kind.__module__) and not isinstance(
            value, type
        ):
            self._dicts.append(getattr(value, "__dict__", {}))
            self._slots += ((value, name) for name in _slots_of(kind))

    def _measure(self) -> list[int]:
        return list(map(len, chain(self._dicts, self._collections, [content_of(self._cell)])))

    def _walk(self) -> Iterator[Any]:
        return chain(
            chain.from_iterable(self._dicts),
            chain.from_iterable(map(dict.values, self._dicts)),
            chain.from_iterable(self._collections),
            (getattr(owner, name, self) for owner, name in self._slots),
            content_of(self._cell),
        )

    def _pickle(self) -> bytes | None:
        """For objects that keep their state out of sight, such as an iterator or a `Random`."""
        writer = Writer(Variables())
        try:
            writer.dump(self._opaque)
        except Exception:
            return None
        return writer.take()

    @property
    def is_unchanged(self) -> bool:
        return (
            self._lengths == self._measure()
            and all(map(operator.is_, self._contents, self._walk()))
            and self._pickled == self._pickle()
        )


@per_type
def _is_all_users(kind: type) -> bool:
    return kind is not object and all(is_users(base.__module__) for base in kind.__mro__[:-1])


@per_type
def _slots_of(kind: type) -> list[str]:
    members = (member for base in kind.__mro__ if is_users(base.__module__) for member in vars(base).items())
    return [name for name, member in members if type(member).__name__ == "member_descriptor"]
