"""The stores, SQL dialects and formats that a project's own modules define.

Defining a class registers nothing. Whoever loads the project collects the classes with `defined_in`, and
passes them to `activate`.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from headrace.core.errors import Fail


class Extension:
    """The base of every class that a project can subclass to add a store, a SQL dialect or a format."""


def defined_in(module: ModuleType) -> list[type[Extension]]:
    """The module's extensions, with those that it imports from anywhere but Headrace."""
    return [
        value
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Extension)
        and not value.__module__.startswith("headrace.")
    ]


class Extensions:
    """One project's extensions."""

    def __init__(self, classes: Iterable[type[Extension]] = ()) -> None:
        self.classes = tuple(dict.fromkeys(classes))

    def add(self, classes: Iterable[type[Extension]]) -> None:
        self.classes = tuple(dict.fromkeys([*self.classes, *classes]))

    def find[T](self, base: type[T], attribute: str, key: object) -> type[T] | None:
        """The subclass of `base` whose own `attribute`, such as `schemes`, lists the key."""
        found = [
            kind for kind in self.classes if issubclass(kind, base) and key in vars(kind).get(attribute, ())
        ]
        if len(found) > 1:
            names = " and ".join(f"{kind.__module__}.{kind.__name__}" for kind in found)
            raise Fail(f"{names} both have {key!r} in their {attribute}. Remove one.", "InvalidDefinition")
        return found[0] if found else None


_active = Extensions()


def activate(extensions: Extensions) -> None:
    """Use these in place of those of any project that was loaded before."""
    global _active
    _active = extensions


def active() -> Extensions:
    return _active


def implementation(base: type[Any], attribute: str, keys: Iterable[Any], built_in: Mapping[Any, str]) -> Any:
    """The class for the first of the keys that has one, or None. A project's own comes before Headrace's.

    `built_in` names its classes as `module:Class`, so that each is imported only when it is first used.
    """
    for key in keys:
        if own := _active.find(base, attribute, key):
            return own
        if key in built_in:
            return _imported(built_in[key])
    return None


@cache
def _imported(location: str) -> Any:
    return resolve_name(location)
