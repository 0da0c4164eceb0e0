"""Exact copies of a loop's variables, with their aliases, subclasses and attributes.

These are only ever a shard's working copy. One that cannot be read back, after an edit or an upgrade,
makes the shard hand its items back, so nothing here is a format that has to last.
"""

import base64
import dataclasses
import importlib
import io
import pickle
import pickletools
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any
from uuid import UUID

from headrace.core import codec
from headrace.core.options import Options
from headrace.engine.authoring.activity import Activity
from headrace.engine.authoring.pipeline import CodePipeline, Pipeline
from headrace.engine.authoring.project import pipeline_named
from headrace.engine.loops.kinds import is_atom, is_frozen_dataclass, is_users, per_type
from headrace.engine.loops.mutations import is_changing_method
from headrace.engine.loops.reach import nested_codes, outermost_codes
from headrace.engine.values.packing import Values
from headrace.engine.values.rows import Row, Rows

_CUSTOM_COPYING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs__")


class Variables:
    """The variables that functions have captured, numbered as they are met."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.cells: list[CellType] = []
        self._numbers: dict[int, int] = {}

    def number(self, name: str, cell: CellType) -> int:
        if id(cell) not in self._numbers:
            self._numbers[id(cell)] = len(self.cells)
            self.names.append(name)
            self.cells.append(cell)
        return self._numbers[id(cell)]


def content_of(cell: CellType) -> tuple[Any, ...]:
    """The variable's value, or nothing if it has not been assigned."""
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


class Writer(pickle.Pickler):
    """Writes values one after another. An object that two of them hold is written once."""

    def __init__(self, variables: Variables | None = None) -> None:
        """Without `variables` it refuses nested functions."""
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._variables = variables
        self.code: dict[Any, None] = {}
        """The functions and classes that it met."""
        self.has_changing_method = False

    def take(self) -> bytes:
        content = self._file.getvalue()
        self._file.seek(0)
        self._file.truncate()
        return content

    def objects(self) -> dict[int, Any]:
        """What it has written that has an identity of its own, by id."""
        return {key: found for key, (_, found) in self.memo.copy().items() if not is_atom(type(found))}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType or isinstance(value, type):
            self.code[value] = None
            is_nested = kind is FunctionType and "<" in value.__code__.co_qualname
            return self._nested_function(value) if is_nested else NotImplemented
        self.has_changing_method |= is_changing_method(value)
        if isinstance(value, BaseException) or kind.__module__ == "itertools" or _copies_itself(kind):
            raise pickle.PicklingError(f"a {kind.__name__} cannot be copied exactly")
        return _taken_apart(value)

    def _nested_function(self, function: FunctionType) -> Any:
        code, module = function.__code__, function.__globals__["__name__"]
        numbers = [
            number for number, each in enumerate(_codes_named(module, code.co_qualname)) if each is code
        ]
        if self._variables is None or not numbers:
            raise pickle.PicklingError(f"the function {code.co_qualname} cannot be found again by its name")
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        return _nested_function, (
            (module, code.co_qualname, numbers[0], code.co_freevars),
            tuple(self._variables.number(name, cell) for name, cell in cells),
            function.__defaults__,
            tuple((function.__kwdefaults__ or {}).items()),
            (function.__name__, *vars(function).items()),
        )


def written(cells: Iterable[CellType], variables: Variables) -> Writer:
    writer = Writer(variables)
    for cell in cells:
        writer.dump(content_of(cell))
    return writer


class ItemWriter(Writer):
    """Writes a reference in place of each object that the loop's variables hold too."""

    def __init__(self, variables: Variables, shared: dict[int, int]) -> None:
        super().__init__(variables)
        self._shared = shared

    def persistent_id(self, value: Any) -> int | None:
        return self._shared.get(id(value))


class Reader(pickle.Unpickler):
    def __init__(self, content: bytes, cells: list[CellType], shared: list[Any]) -> None:
        super().__init__(io.BytesIO(content))
        self._cells, self._shared = cells, shared

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(found, cells=self._cells) if found is _nested_function else found

    def persistent_load(self, number: int) -> Any:
        return self._shared[number]

    def objects(self, start: int = 0) -> tuple[list[Any], int]:
        """What it has read since `start`, and the `start` for next time."""
        memo = self.memo.copy()
        return [memo[number] for number in range(start, len(memo))], len(memo)


def store(values: Values, content: bytes) -> str:
    """Always sealed, since a field that is to be hidden cannot be told among the bytes."""
    secrets = sorted(values.secrets.found_in("\n".join(_texts_in(content)))) if values.secrets else []
    packed = base64.b64encode(zlib.compress(content, 1)).decode()
    return values.pack_text(codec.encode([packed, secrets]), sealed=True)


def _texts_in(content: bytes) -> Iterator[str]:
    """The texts, numbers and bytes of one pickle after another."""
    file = io.BytesIO(content)
    while file.tell() < len(content):
        yield from (str(value) for _, value, _ in pickletools.genops(file) if value is not None)


def load(values: Values, stored: str) -> tuple[bytes, list[str]]:
    """The bytes, and the secrets in them, which `values` follows from here on."""
    packed, secrets = values.unpack(stored)
    return zlib.decompress(base64.b64decode(packed)), secrets


@per_type
def _copies_itself(kind: type) -> bool:
    """Whether the user's own code says how it is pickled, which may well leave something out."""
    methods = (vars(base).get(name) for base in kind.__mro__ for name in _CUSTOM_COPYING)
    return any(
        isinstance(each, FunctionType) and is_users(each.__globals__.get("__name__")) for each in methods
    )


def _taken_apart(value: Any) -> Any:
    """Read-only things are taken apart into tuples, so that no dict of theirs passes for shared state."""
    kind = type(value)
    if is_frozen_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _frozen, (kind, tuple((fields | getattr(value, "__dict__", {})).items()))
    if kind is Row:
        return Row, (tuple(value.items()),)
    if kind is Rows:
        stored = value.to_stored()
        return (Rows, (tuple(value),)) if isinstance(stored, list) else (codec.decode, (codec.encode(value),))
    if kind is UUID:
        return UUID, (value.hex,)
    if kind is partial:
        return _partial, (value.func, value.args, tuple(value.keywords.items()))
    if isinstance(value, ModuleType):
        return importlib.import_module, (value.__name__,)
    if isinstance(value, Activity):
        return _activity, (_name_of(value.function), value.chosen)
    if isinstance(value, Pipeline):
        where = _name_of(value.function) if isinstance(value, CodePipeline) else None
        return _pipeline, (where, value.name, value.chosen)
    return NotImplemented


def _name_of(function: Callable[..., Any]) -> str:
    name = codec.path_of(function)
    if getattr(codec.find(name), "function", None) is not function:
        raise pickle.PicklingError(f"{name} cannot be found again by its name")
    return name


def _codes_named(module: str, qualified_name: str) -> list[CodeType]:
    """Lambdas, for one, share their name."""
    inside = (inner for outer in outermost_codes(module, qualified_name) for inner in nested_codes(outer))
    return [code for code in inside if code.co_qualname == qualified_name]


def _nested_function(
    where: tuple[str, str, int, tuple[str, ...]],
    numbers: tuple[int, ...],
    defaults: tuple[Any, ...] | None,
    keywords: Iterable[tuple[str, Any]],
    attributes: tuple[Any, ...],
    cells: list[CellType],
) -> FunctionType:
    module, name, number, variables = where
    code = _codes_named(module, name)[number]
    if code.co_freevars != variables:
        raise pickle.UnpicklingError(f"{name} now uses other variables")
    closure = tuple(cells[number] for number in numbers)
    function = FunctionType(code, vars(sys.modules[module]), attributes[0], defaults, closure)
    function.__kwdefaults__ = dict(keywords)
    vars(function).update(attributes[1:])
    return function


def _frozen(kind: type, attributes: Iterable[tuple[str, Any]]) -> Any:
    value: Any = object.__new__(kind)
    for name, content in attributes:
        object.__setattr__(value, name, content)
    return value


def _partial(function: Any, args: tuple[Any, ...], keywords: Iterable[tuple[str, Any]]) -> Any:
    return partial(function, *args, **dict(keywords))


def _activity(name: str, options: Options) -> Any:
    return codec.find(name).with_options(options)


def _pipeline(where: str | None, name: str, options: Options) -> Any:
    found = (codec.find(where) if where else pipeline_named(name)).options()
    found.chosen = options
    return found
