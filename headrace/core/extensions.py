"""The stores, SQL dialects and formats that a project's own modules define.

Defining a class registers nothing. Whoever loads the project collects the classes with `defined_in`, and
passes them to `activate`.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NamedTuple

from headrace.core.errors import Fail

CLAIM_ATTRIBUTES = ("extensions", "schemes", "formats", "datasets")
"""The class attributes in which an extension lists what it is for."""


class Claim(NamedTuple):
    """One entry of such a list."""

    attribute: str
    key: str | None
    """A file extension, a scheme or a class's name. None stands for any, when the list is computed."""

    @classmethod
    def of(cls, attribute: str, key: object) -> "Claim":
        return cls(attribute, key.__name__ if isinstance(key, type) else str(key))


class Extension:
    """The base of every class that a project can subclass to add a store, a SQL dialect or a format."""


def defined_in(module: ModuleType) -> list[type[Extension]]:
    """The module's extensions, with those that it imports from anywhere but Headrace."""
    return [
        value
        for value in list(vars(module).values())
        if issubclass(type(value), type)  # `isinstance` would make a lazy proxy load.
        and issubclass(value, Extension)
        and not value.__module__.startswith("headrace.")
    ]


class Extensions:
    """One project's extensions."""

    def __init__(self, classes: Iterable[type[Extension]] = ()) -> None:
        self.classes = tuple(dict.fromkeys(classes))
        self.unusable: dict[Claim, str] = {}
        """What the project has a class for that cannot be used, with the reason."""

    def add(self, classes: Iterable[type[Extension]]) -> None:
        """Of two with one path the first counts: a test may still hold a class from an earlier import."""
        by_path: dict[tuple[str, str], type[Extension]] = {}
        for kind in (*self.classes, *classes):
            by_path.setdefault((kind.__module__, kind.__qualname__), kind)
        self.classes = tuple(by_path.values())

    def find[T](self, base: type[T], attribute: str, key: object) -> type[T] | None:
        """The subclass of `base` whose own `attribute`, such as `schemes`, lists the key."""
        found = [
            kind for kind in self.classes if issubclass(kind, base) and key in vars(kind).get(attribute, ())
        ]
        if len(found) > 1:
            names = " and ".join(f"{kind.__module__}.{kind.__name__}" for kind in found)
            raise Fail(f"{names} both have {key!r} in their {attribute}. Remove one.", "InvalidDefinition")
        if not found and self.unusable:
            claim = Claim.of(attribute, key)
            if reason := self.unusable.get(claim) or self.unusable.get(Claim(attribute, None)):
                raise Fail(
                    f"The project's class for {claim.key!r} cannot be used. {reason}", "InvalidDefinition"
                )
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
