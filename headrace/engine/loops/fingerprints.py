"""Hashes of a loop's code and data that are the same in every process, by which a change is noticed."""

import hashlib
from collections.abc import Callable
from functools import cached_property, lru_cache
from types import CellType
from typing import Any

from headrace.core.ids import digest
from headrace.engine.loops.kinds import is_users, per_type
from headrace.engine.loops.pickling import Variables, Writer, content_of
from headrace.engine.loops.reach import Reach

FUNCTION = "an argument of the loop's function"


class _StableWriter(Writer):
    """Leaves out what differs between processes: a set's order, and which equal texts are one object."""

    def __init__(self, variables: Variables) -> None:
        super().__init__(variables)
        self._texts: dict[str, str] = {}
        self._sets: dict[int, tuple[object, bytes]] = {}

    def persistent_id(self, value: Any) -> object:
        if type(value) is str:
            return self._texts.setdefault(value, value)
        if not isinstance(value, set | frozenset):
            return None
        if id(value) not in self._sets:
            members = (repr(each) if type(each) in (str, int) else of_value(each) for each in value)
            self._sets[id(value)] = value, digest(*sorted(members)).encode()
        return self._sets[id(value)][1]

    def reducer_override(self, value: Any) -> Any:
        if not (cached := _cached_attributes(type(value))):
            return super().reducer_override(value)
        return type(value), (), {name: each for name, each in vars(value).items() if name not in cached}


@per_type
def _cached_attributes(kind: type) -> set[str]:
    """Filling in a `cached_property` is no change."""
    members = (member for base in kind.__mro__ if is_users(base.__module__) for member in vars(base).items())
    return {name for name, member in members if isinstance(member, cached_property)}


def of_value(value: Any) -> str:
    """Includes the variables of any function in it."""
    return digest(*of_variables(value).values())


def of_variables(value: Any) -> dict[str, str]:
    """A hash of the value, and one of each variable that a function in it has captured, by name."""
    variables, hashes = Variables(), dict[str, str]()
    variables.number("", CellType(value))
    writer = _StableWriter(variables)
    for name, cell in zip(variables.names, variables.cells, strict=True):  # They grow as functions are met.
        try:
            writer.dump(content_of(cell))
        except Exception:  # Pickling can raise anything.
            return {FUNCTION: type(value).__name__}
        called = f"'{name}'" if name else FUNCTION
        hashes[called] = hashlib.sha256(hashes.get(called, "").encode() + writer.take()).hexdigest()
    return hashes


def _of_module_values(reach: Reach) -> dict[str, str]:
    return {name: of_value(value) for name, value in sorted(reach.module_values.items())}


def of_module_state(function: Any) -> dict[str, str]:
    """A hash of each module-level value that the function reads, if it may change any object at all."""
    reach = Reach(function)
    hashes = _of_module_values(reach) if reach.may_change else {}
    return {f"'{name}'": each for name, each in hashes.items()}


def first_difference(before: dict[str, str], after: dict[str, str]) -> str | None:
    return next((name for name in before | after if before.get(name) != after.get(name)), None)


def of_code(function: Any) -> str:
    """Changes with the user's code that the function reaches, and the module-level values that it reads."""
    reach = Reach(function)
    return digest(*reach.code_hashes(), *map("=".join, _of_module_values(reach).items()))


@lru_cache(maxsize=256)
def of_pipeline(function: Callable[..., Any]) -> str:
    """The same for a whole pipeline, any part of which may work out a loop's items and variables.

    The values that the pipeline itself changes are left out, since they differ without any edit.
    """
    reach = Reach(function, looks_inside=True)
    changed = reach.changed_module_names
    values = (item for item in _of_module_values(reach).items() if item[0].partition(".")[0] not in changed)
    return digest(*reach.code_hashes(), *map("=".join, values))
