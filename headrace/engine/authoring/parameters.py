"""A pipeline's typed parameters, and the check of a run's arguments against them."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import EnumType
from pathlib import Path
from typing import Any

import msgspec

from headrace.core import codec
from headrace.core.errors import Fail, did_you_mean
from headrace.core.secret_hints import Secret, mentions_secret

NO_DEFAULT: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Any = Any
    default: Any = NO_DEFAULT
    secret: bool = False

    @property
    def type_name(self) -> str:
        if isinstance(self.type, EnumType):
            return " or ".join(repr(member.value) for member in self.type.__members__.values())  # type: ignore[var-annotated]
        return self.type.__name__ if isinstance(self.type, type) else str(self.type).replace("typing.", "")

    def convert(self, value: Any) -> Any:
        """The value as the parameter's type. Text may spell any type, as on a command line."""
        try:
            return msgspec.convert(value, self.type, strict=False, dec_hook=_convert_other)
        except (msgspec.ValidationError, TypeError) as error:
            if not _is_json(value):
                return value  # An object from a parent pipeline, such as Rows for a Sequence.
            if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
                raise ValueError(str(error)) from None
        return self.convert(msgspec.json.decode(value))

    def schema(self) -> dict[str, Any]:
        """The parameter's type as a JSON Schema."""
        try:
            return msgspec.json.schema(self.type, schema_hook=lambda _: {})
        except TypeError:
            return {}


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_json, value.values()))
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


def _convert_other(kind: type, value: Any) -> Any:
    if isinstance(value, kind):
        return value
    if kind is Path:
        return Path(value)
    if hasattr(kind, "model_validate"):  # A pydantic model.
        return kind.model_validate(value)
    raise TypeError(f"Expected `{kind.__name__}`, got `{type(value).__name__}`")


class BadArguments(Fail):
    def __init__(self, pipeline: str, problems: dict[str, str]) -> None:
        listed = " ".join(f"'{name}' {problem}" for name, problem in problems.items())
        super().__init__(f"The pipeline '{pipeline}' was not started: {listed}", "InvalidParameters")
        self.problems = problems


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """The parameters after `run`."""
    hints = typing.get_type_hints(function, include_extras=True)
    found = []
    for declared in list(inspect.signature(function).parameters.values())[1:]:
        hint = hints.get(declared.name, Any)
        secret = mentions_secret(hint)
        found.append(Parameter(declared.name, str if hint == Secret else hint, declared.default, secret))
    return found


def check_arguments(
    pipeline: str, parameters: Sequence[Parameter], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Every parameter's value, converted or defaulted. Raises BadArguments, naming all that is wrong."""
    names = [parameter.name for parameter in parameters]
    takes = f" It takes {', '.join(names)}." if names else " It takes none."
    unknown = [name for name in given if name not in names][:50]
    problems = {name[:100]: f"is not a parameter.{did_you_mean(name, names) or takes}" for name in unknown}
    arguments = {}
    for parameter in parameters:
        if parameter.name not in given:
            arguments[parameter.name] = parameter.default
            if parameter.default is NO_DEFAULT:
                problems[parameter.name] = f"is required ({parameter.type_name})."
            continue
        try:
            arguments[parameter.name] = value = parameter.convert(given[parameter.name])
            codec.encode(value)
        except codec.Unstorable as error:
            problems[parameter.name] = f"is not usable. {error.message}"
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            detail = "" if parameter.secret else f" ({str(error)[:200]})"
            problems[parameter.name] = f"must be {parameter.type_name}{detail}."
    if problems:
        raise BadArguments(pipeline, problems)
    return arguments
