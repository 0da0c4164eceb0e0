"""Table Storage's OData filters: putting parameters into one, and applying one to local entities."""

import operator
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from headrace.core.errors import Fail, did_you_mean
from headrace.rows.source import Record

type Test = Callable[[Record], bool]

_STRING = r"'(?:[^']|'')*'"
_TOKEN = re.compile(rf"\w*{_STRING}|[\w.+-]+|\S")
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "gt", "ge", "lt", "le")}
_DEEPEST = 50


def with_parameters(condition: str, parameters: Mapping[str, Any]) -> str:
    """The SDK can do this too, but only for a parameter that has one space on each side."""

    def replace(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        if found[1] not in parameters:
            raise Fail(
                f"The filter uses {found[0]}, which is not among its parameters."
                f"{did_you_mean(found[1], parameters)}",
                "MissingParameter",
            )
        return _literal(found[1], parameters[found[1]])

    return re.sub(rf"{_STRING}|@(\w+)", replace, condition)


def _literal(name: str, value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int():
            return str(value) if -(2**31) <= value < 2**31 else f"{value}L"
        case float():
            return repr(value)
        case datetime():
            return f"datetime'{in_utc(value).isoformat().removesuffix('+00:00')}Z'"
        case UUID():
            return f"guid'{value}'"
        case bytes():
            return f"X'{value.hex()}'"
        case str() | date() | Decimal():
            return "'" + str(value).replace("'", "''") + "'"
    raise Fail(
        f"A filter cannot compare with the parameter '{name}', a {type(value).__name__}.", "InvalidFilter"
    )


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse(condition: str) -> Test:
    tokens = _TOKEN.findall(condition)[::-1]
    try:
        test = _joined(tokens, "or", 0)
        if not tokens:
            return test
    except (ValueError, IndexError, KeyError):
        pass
    raise Fail(
        f"The filter is not valid: {condition}. It compares properties with values, as in "
        "Active eq true and (Team eq 'data' or Level ge 3).",
        "InvalidFilter",
    )


def _joined(tokens: list[str], word: str, depth: int) -> Test:
    tests = []
    while True:
        tests.append(_joined(tokens, "and", depth) if word == "or" else _single(tokens, depth))
        if tokens[-1:] != [word]:
            return lambda entity: (any if word == "or" else all)(test(entity) for test in tests)
        tokens.pop()


def _single(tokens: list[str], depth: int) -> Test:
    token = tokens.pop()
    if depth > _DEEPEST:
        raise ValueError
    if token == "not":
        inner = _single(tokens, depth + 1)
        return lambda entity: not inner(entity)
    if token == "(":
        test = _joined(tokens, "or", depth + 1)
        if tokens.pop() != ")":
            raise ValueError
        return test
    if not token.isidentifier():
        raise ValueError
    if not tokens or tokens[-1] in ("and", "or", ")"):
        return lambda entity: entity.get(token) is True
    compare, value = _COMPARISONS[tokens.pop()], _value(tokens.pop())
    kinds = (int, float) if type(value) in (int, float) else (type(value),)
    # An entity that lacks the property, or has it with another type, matches no comparison.
    return lambda entity: type(entity.get(token)) in kinds and compare(entity[token], value)


def _value(token: str) -> Any:
    prefix, quote, rest = token.partition("'")
    if not quote:
        if token in ("true", "false"):
            return token == "true"
        return int(token.rstrip("Ll")) if re.fullmatch(r"-?\d+[Ll]?", token) else float(token)
    readers: dict[str, Callable[[str], Any]] = {
        "": str,
        "datetime": lambda text: in_utc(datetime.fromisoformat(text)),
        "guid": UUID,
        "X": bytes.fromhex,
        "binary": bytes.fromhex,
    }
    if not rest:
        raise ValueError
    return readers[prefix](rest[:-1].replace("''", "'"))
