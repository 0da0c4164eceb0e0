"""Declares functions, and checks their arguments against their annotations."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from headrace.adf.expressions.errors import Invalid
from headrace.adf.expressions.scope import Scope
from headrace.adf.expressions.timestamps import Timestamp
from headrace.adf.expressions.values import Array, is_array, is_integer, is_number, kind
from headrace.engine.authoring.declarations import declare

type Lazy = Callable[[], Any]
"""An argument that is evaluated only when the function calls it."""
type Items = str | Array

_ACCEPTED: dict[object, tuple[str, Callable[[Any], bool]]] = {
    str: ("a string", lambda value: isinstance(value, str)),
    Timestamp: ("a timestamp string", lambda value: isinstance(value, str)),
    bool: ("a Boolean", lambda value: isinstance(value, bool)),
    int: ("an integer", is_integer),
    float: ("a number", is_number),
    Array: ("an array", is_array),
    Items: ("a string or an array", lambda value: isinstance(value, str) or is_array(value)),
}


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    body: Callable[..., Any]
    annotations: tuple[object, ...]
    fewest: int
    most: int | None
    lazy: bool
    needs_scope: bool

    def check_count(self, count: int) -> None:
        if count < self.fewest or (self.most is not None and count > self.most):
            upper = " or more" if self.most is None else f" to {self.most}" * (self.most > self.fewest)
            raise Invalid(f"it takes {self.fewest}{upper} argument{'s' * (self.most != 1)}, not {count}")

    def call(self, arguments: list[Any], scope: Scope) -> Any:
        self.check_count(len(arguments))
        for index, (value, annotation) in enumerate(zip(arguments, self.annotations, strict=False)):
            if accepted := _ACCEPTED.get(annotation):
                if not accepted[1](value):
                    raise Invalid(f"argument {index + 1} must be {accepted[0]}, not {kind(value)}")
                if annotation is Timestamp:
                    arguments[index] = Timestamp.parse(value)
        return self.body(scope, *arguments) if self.needs_scope else self.body(*arguments)


def function[F: Callable[..., Any]](*names: str) -> Callable[[F], F]:
    """Add a function to the language. A first parameter of type `Scope` is supplied by the evaluator."""

    def register(body: F) -> F:
        everything = inspect.signature(body).parameters.values()
        parameters = [parameter for parameter in everything if parameter.annotation is not Scope]
        fixed = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]
        for name in names:
            made = Function(
                name,
                body,
                annotations=tuple(parameter.annotation for parameter in fixed),
                fewest=sum(parameter.default is parameter.empty for parameter in fixed),
                most=len(fixed) if len(fixed) == len(parameters) else None,
                lazy=any(parameter.annotation is Lazy for parameter in parameters),
                needs_scope=len(parameters) < len(everything),
            )
            declare(body.__module__, name.lower(), made)
        return body

    return register
