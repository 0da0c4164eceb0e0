"""Hashes of a loop's code and data that are the same in every process, by which a change is noticed."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from types import CellType
from typing import Any

from headrace.core.ids import digest
from headrace.engine.loops.pickling import Variables, Writer, content_of
from headrace.engine.loops.reach import Reach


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


def of_value(value: Any) -> str:
    """Includes the variables of any function in it."""
    return digest(*of_variables("", value).values())


def of_variables(name: str, value: Any) -> dict[str, str]:
    """A hash of the value under that name, and one of each variable that a function in it has captured."""
    variables, hashes = Variables(), dict[str, str]()
    variables.number(name, CellType(value))
    writer = _StableWriter(variables)
    for each, cell in zip(variables.names, variables.cells, strict=True):  # They grow as functions are met.
        try:
            writer.dump(content_of(cell))
        except Exception:  # Pickling can raise anything.
            return {name: type(value).__name__}
        hashes[each] = hashlib.sha256(hashes.get(each, "").encode() + writer.take()).hexdigest()
    return hashes


def of_module_values(reach: Reach) -> dict[str, str]:
    return {name: of_value(value) for name, value in sorted(reach.module_values.items())}


def of_code(function: Any) -> str:
    """Changes with the user's code that the function reaches, and the module-level values that it reads."""
    reach = Reach(function)
    return digest(*reach.code_hashes(), *map("=".join, of_module_values(reach).items()))


@lru_cache(maxsize=256)
def of_pipeline(function: Callable[..., Any]) -> str:
    """The same for a whole pipeline, any part of which may work out a loop's items and variables.

    The values that the pipeline itself changes are left out, since they differ without any edit.
    """
    reach = Reach(function, looks_inside=True)
    changed = reach.changed_module_names
    values = (item for item in of_module_values(reach).items() if item[0].partition(".")[0] not in changed)
    return digest(*reach.code_hashes(), *map("=".join, values))
