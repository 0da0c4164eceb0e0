"""Finds the user's code, and the module-level values, that a function or a coroutine can come to."""

import dis
import gc
import hashlib
from collections import defaultdict, deque
from collections.abc import Iterator, MappingView
from contextlib import suppress
from functools import lru_cache, partial
from io import IOBase
from itertools import pairwise
from random import Random
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    CoroutineType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from headrace.core import codec
from headrace.core.errors import Fail
from headrace.engine.authoring.activity import Activity
from headrace.engine.authoring.pipeline import Pipeline
from headrace.engine.loops.kinds import SCALARS, is_atom, is_users
from headrace.engine.loops.mutations import Mutations, Surroundings, is_changing_method, mutations_of


class _Names(NamedTuple):
    loaded: tuple[str, ...]
    """The module-level names that the code reads."""
    assigned: frozenset[str]
    """The module-level names that it assigns."""
    rebound: frozenset[str]
    """The `nonlocal` variables that it assigns."""
    not_just_searched: frozenset[str]
    """The captured variables that it uses other than after `in`."""


class Reach:
    def __init__(self, *roots: object, looks_inside: bool = False) -> None:
        """`looks_inside` also follows what collections and the user's objects hold, at a cost for each."""
        self.module_values: dict[str, Any] = {}
        """What the code reads outside any function: module-level values, class attributes and defaults."""
        self.namespace_variables: set[str] = set()
        """The variables that hold one of the user's classes or modules, whose attributes could be set."""
        self.has_changing_method = False
        """Whether a variable holds a method such as `rows.append`, or an object that reading changes."""
        self.codes: dict[CodeType, dict[str, Any]] = {}
        """The user's code, each with its module's namespace."""
        self._outermost: set[CodeType] = set()
        self._seen: dict[int, object] = {}
        self._variables: list[tuple[str, object]] = []
        self._holders: list[object] = []
        self._add_all(*roots)
        while looks_inside and self._holders:
            self._add_all(*_held_by(self._holders.pop()))

    def add(self, value: object) -> None:
        kind = type(value)
        if id(value) in self._seen or (issubclass(kind, SCALARS) and not is_users(kind.__module__)):
            return
        self._seen[id(value)] = value
        match value:
            case FunctionType():
                self._add_function(value)
            case CoroutineType(cr_frame=frame) if frame is not None:
                self._add_code(frame.f_code, frame.f_globals)
                self._add_all(*frame.f_locals.values(), value.cr_await)
            case CellType():
                with suppress(ValueError):  # The variable has not been assigned yet.
                    self.add(value.cell_contents)
            case partial():
                self._add_all(value.func, *value.args, *value.keywords.values())
            case BuiltinMethodType():
                self.has_changing_method |= is_changing_method(value)
            case MethodType():
                self._add_all(value.__func__, value.__self__)
            case property():
                self._add_all(value.fget, value.fset)
            case staticmethod() | classmethod():
                self.add(value.__func__)
            case tuple() if kind is tuple:
                self._add_all(*value)
            case type():
                self._add_class(value)
            case _:
                self.add(kind)
                self._holders.append(value)
                self.has_changing_method |= isinstance(value, _CHANGED_BY_READING)
                if callable(value) and not is_atom(kind):  # Such as a function under `functools.cache`.
                    self.add(getattr(value, "__wrapped__", None))

    def _add_all(self, *values: object) -> None:
        for value in values:
            self.add(value)

    def _add_function(self, function: FunctionType) -> None:
        code, defaults = (
            function.__code__,
            [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()],
        )
        self._add_code(code, function.__globals__)
        self._add_all(*(function.__closure__ or ()), *defaults)
        if not is_users(module := function.__globals__.get("__name__")):
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has not been assigned yet.
                self._add_variable(name, cell.cell_contents, code)
        if "<locals>" in code.co_qualname:
            self._outermost.update(outermost_codes(str(module), code.co_qualname))
        elif not code.co_name.startswith("__"):
            for number, default in enumerate(defaults):
                self._add_module_value(f"{code.co_qualname}'s default {number + 1}", default)

    def _add_variable(self, name: str, value: object, code: CodeType) -> None:
        self._variables.append((name, value))
        if _is_users_namespace(value):
            self.namespace_variables.add(name)
            attributes = tuple(used for each in (code, *nested_codes(code)) for used in each.co_names)
            self._add_module_value(name, value, attributes)

    def _add_code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if not is_users(namespace.get("__name__")):
            return
        for each in (code, *nested_codes(code)):
            self.codes[each] = namespace
            for name in _names_in(each).loaded:
                if name in namespace:
                    self._add_module_value(name, namespace[name], each.co_names)

    def _add_class(self, kind: type) -> None:
        for base in filter(lambda base: is_users(base.__module__), kind.__mro__):
            for name, value in vars(base).items():
                is_special = name.startswith(_LIBRARIES_OWN) or (name.startswith("_") and name.endswith("_"))
                if is_special or (hasattr(value, "__get__") and not isinstance(value, FunctionType)):
                    self._add_all(value, getattr(value, "func", None))
                else:
                    self._add_module_value(f"{base.__name__}.{name}", value)

    def _add_module_value(self, name: str, value: object, attributes: tuple[str, ...] = ()) -> None:
        if isinstance(value, ModuleType):
            for attribute in attributes if is_users(value.__name__) else ():
                if attribute in vars(value):
                    rest = tuple(other for other in attributes if other != attribute)
                    self._add_module_value(f"{name}.{attribute}", vars(value)[attribute], rest)
            return
        self.add(value)
        if isinstance(value, SCALARS) or not is_atom(type(value)) or _holds_state(value):
            while self.module_values.setdefault(name, value) is not value:
                name += " "  # Two modules have a value of that name.

    def _mutations(self) -> Iterator[Mutations]:
        return (_mutations_in(code, namespace) for code, namespace in self.codes.items())

    @property
    def may_change(self) -> bool:
        """Whether the code may change any object that it did not make itself."""
        return self.has_changing_method or any(each.changes_objects for each in self._mutations())

    @property
    def suspects(self) -> set[str]:
        """The names from outside a function that the code is likely to change something through."""
        mutations = list(self._mutations())
        changed = {argument for each in mutations for argument in each.changed_arguments}
        passed = {name for each in mutations for name, argument in each.passes if argument in changed}
        names = passed.union(*(each.suspects for each in mutations))
        return names | {name for each in mutations for function, name in each.returns if function in names}

    def changes_itself(self, user: "Reach") -> bool:
        """For the reach of a value: whether that other code is likely to change it just by using it."""
        called = {name for code in user.codes for name in code.co_names}
        return self.has_changing_method or any(
            each.changes_objects and (code.co_name in called or not each.changes_self or "__" in code.co_name)
            for code, each in zip(self.codes, self._mutations(), strict=True)
        )

    @property
    def waits(self) -> bool:
        return any(name in ("until", "sleep") for code in self.codes for name in code.co_names)

    @property
    def asks_for_identity(self) -> bool:
        return any("id" in _names_in(code).loaded and "id" not in names for code, names in self.codes.items())

    def variables_not_just_searched(self) -> Iterator[tuple[str, object]]:
        """The captured variables that the code uses other than after `in`, with their values."""
        used = {name for code in self.codes for name in _names_in(code).not_just_searched}
        return (each for each in self._variables if each[0] in used)

    @property
    def rebound(self) -> set[str]:
        """The `nonlocal` variables that the code assigns."""
        return {name for code in self.codes for name in _names_in(code).rebound}

    @property
    def assigned_module_names(self) -> set[str]:
        return {name for code in self.codes for name in _names_in(code).assigned}

    @property
    def changed_module_names(self) -> set[str]:
        """The module-level names, and `cls`, that the code assigns or changes something through."""
        return {
            name
            for code, namespace in self.codes.items()
            for name in (*_names_in(code).assigned, *_mutations_in(code, namespace).through)
            if name in _names_in(code).assigned
            or name in ("cls", "globals")
            or _can_change(namespace.get(name))
        }

    def code_hashes(self) -> list[str]:
        """Also of the functions around the nested ones, since they work out the variables."""
        return sorted({f"{code.co_qualname} {_hash_of(code)}" for code in (*self.codes, *self._outermost)})


_CHANGED_BY_READING = (defaultdict, IOBase, Random)
_HOLDERS = (dict, list, tuple, set, frozenset, deque, SimpleNamespace, MappingView, Iterator)
_LIBRARIES_OWN = ("_abc_", "_field", "_member_", "model_")
"""Attributes that `abc`, `NamedTuple`, `Enum` and pydantic put on a class."""


def _mutations_in(code: CodeType, namespace: dict[str, Any]) -> Mutations:
    named = {name: namespace.get(name) for name in _names_in(code).loaded}
    modules = {name: value for name, value in named.items() if isinstance(value, ModuleType)}
    for name, module in modules.items():
        named |= {f"{name}.{attribute}": vars(module).get(attribute) for attribute in code.co_names}
    steps = frozenset(name for name, value in named.items() if isinstance(value, Activity | Pipeline))
    return mutations_of(code, Surroundings(steps, frozenset(modules)))


def _held_by(value: object) -> list[object]:
    """What a collection, an iterator or an object of the user's holds, other than numbers and texts."""
    if not (isinstance(value, _HOLDERS) or is_users(type(value).__module__)):
        return []
    return [each for each in gc.get_referents(value) if type(each) not in (str, int)]


def _holds_state(value: object) -> bool:
    """Whether it is a callable that brings objects of its own along."""
    if isinstance(value, FunctionType):
        is_nested = "<locals>" in value.__code__.co_qualname  # Others' defaults are listed by themselves.
        has_own = value.__closure__ or (is_nested and (value.__defaults__ or value.__kwdefaults__))
        return bool(has_own) and is_users(value.__globals__.get("__name__"))
    owner = getattr(value, "__self__", None)
    return isinstance(value, partial) or not is_atom(type(owner))


def _is_users_namespace(value: object) -> bool:
    if isinstance(value, ModuleType):
        return is_users(value.__name__)
    return isinstance(value, type) and is_users(value.__module__)


def _can_change(value: object) -> bool:
    is_users_function = isinstance(value, FunctionType) and is_users(value.__module__)
    return is_users_function or _is_users_namespace(value) or not is_atom(type(value))


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    steps = [(each.opname, each.argval) for each in dis.get_instructions(code)]
    return _Names(
        tuple(dict.fromkeys(name for step, name in steps if step in ("LOAD_GLOBAL", "LOAD_NAME"))),
        frozenset(name for step, name in steps if step in ("STORE_GLOBAL", "DELETE_GLOBAL")),
        frozenset(
            name
            for step, name in steps
            if step in ("STORE_DEREF", "DELETE_DEREF") and name in code.co_freevars
        ),
        frozenset(
            name
            for (step, name), (then, _) in pairwise(steps)
            if step == "LOAD_DEREF" and then != "CONTAINS_OP"
        ),
    )


@lru_cache(maxsize=1024)
def _hash_of(code: CodeType) -> str:
    """The same as long as the code does the same, wherever in its file it stands.

    It must depend only on what makes two code objects equal, since that is how it is cached.
    """
    constants = [
        _hash_of(each)
        if isinstance(each, CodeType)
        else sorted(map(repr, each))
        if type(each) is frozenset
        else each
        for each in code.co_consts
    ]
    parts = (code.co_name, code.co_code, constants, code.co_names, code.co_varnames, code.co_freevars)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_codes(constant)


def outermost_codes(module: str, qualified_name: str) -> Iterator[CodeType]:
    """The code of the module-level function that a nested one is in, through any decorators."""
    try:
        outer = codec.find(f"{module}:{qualified_name.partition('.<')[0]}")
    except Fail:
        return
    while outer is not None:
        if isinstance(code := getattr(outer, "__code__", None), CodeType):
            yield code
        outer = getattr(outer, "__wrapped__", None)
