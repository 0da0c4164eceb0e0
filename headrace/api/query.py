"""Reads what a request asks for, and refuses what a route does not know.

A misspelt filter that was ignored would give a wrong answer, and a misspelt `dryRun` would delete runs.
"""

import re
from collections.abc import Mapping
from datetime import datetime

import azure.functions as func
import msgspec

from headrace.api.routing import json_object
from headrace.core.errors import Fail, did_you_mean

_KEY = "code"


def query_of(request: func.HttpRequest, *known: str) -> dict[str, str]:
    """The query's parameters, without the empty ones."""
    for name in request.params:
        if name not in (*known, _KEY):
            hint = did_you_mean(name, known) or f" It takes {', '.join(known)}."
            raise Fail(f"This address has no parameter {name[:100]!r}.{hint}", "InvalidQuery")
    return {name: value for name, value in request.params.items() if value}


def time_in(query: Mapping[str, str], name: str) -> datetime | None:
    if name not in query:
        return None
    try:
        # An offset's plus sign that was not escaped arrives as a space.
        return datetime.fromisoformat(re.sub(r"([T ]\d\d:[\d:.]+) (\d\d:?\d\d)$", r"\1+\2", query[name]))
    except ValueError:
        raise Fail(
            f"'{name}' must be a time such as 2026-03-01T06:00:00Z, not {query[name][:100]!r}.",
            "InvalidQuery",
        ) from None


def count_in(query: Mapping[str, str], name: str, *, default: int, most: int, least: int = 1) -> int:
    text = query.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= most:
        raise Fail(
            f"'{name}' must be a whole number from {least} to {most}, not {text[:100]!r}.", "InvalidQuery"
        )
    return int(text)


def flag_in(query: Mapping[str, str], name: str, *, default: bool = False) -> bool:
    text = query.get(name, str(default)).lower()
    if text not in ("true", "false"):
        raise Fail(f"'{name}' must be true or false, not {text[:100]!r}.", "InvalidQuery")
    return text == "true"


class Body(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """The base of request bodies."""


def body_of[T: Body](request: func.HttpRequest, shape: type[T]) -> T:
    try:
        return msgspec.convert(json_object(request), shape)
    except msgspec.ValidationError as error:
        takes = ", ".join(field.encode_name for field in msgspec.structs.fields(shape))
        raise Fail(f"The body is not right: {str(error)[:200]}. It takes {takes}.", "InvalidBody") from None
