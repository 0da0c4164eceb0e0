"""Converts a column to a sink's type. A value arrives exactly or is named; none is rounded or cut."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from headrace.core.errors import Fail
from headrace.rows.parse import POINT_OR_THOUSANDS, Spelling, number, parse
from headrace.rows.text import as_text, holds_any, simplest_layout

__all__ = ["as_text", "convert", "field_of"]

type Problems = dict[int, str]
"""Why the value at each index is bad."""

_TYPES = {
    "text": pa.string(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "float": pa.float64(),
    "float32": pa.float32(),
    "decimal": pa.decimal128(38, 18),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "datetime": pa.timestamp("us"),
    "datetime_utc": pa.timestamp("us", "UTC"),
    "bytes": pa.binary(),
}
_SYNONYMS = {
    **dict.fromkeys(("str", "string"), "text"),
    **dict.fromkeys(("integer", "bigint", "int64"), "int"),
    **dict.fromkeys(("double", "float64"), "float"),
    "boolean": "bool",
    "numeric": "decimal",
    "timestamp": "datetime",
}


def field_of(name: str, type_name: str) -> pa.Field:
    """The column that one entry of `copy(types=...)` asks for."""
    base, _, argument = str(type_name).strip().removesuffix(")").partition("(")
    base = base.strip().lower()
    base = _SYNONYMS.get(base, base)
    digits = re.fullmatch(r"\s*(\d+)\s*,\s*(\d+)\s*", argument)
    if base in _TYPES and not argument:
        return pa.field(name, _TYPES[base])
    if base == "decimal" and digits and max(1, int(digits[2])) <= int(digits[1]) <= 38:
        return pa.field(name, pa.decimal128(int(digits[1]), int(digits[2])))
    if base in _TYPES and base.startswith("date"):
        return pa.field(name, _TYPES[base], metadata={b"date_format": argument})
    raise Fail(
        f"The column '{name}' cannot have the type {type_name!r}. Use one of {', '.join(_TYPES)}, "
        "decimal(10,2) or date(%d/%m/%Y).",
        "InvalidType",
    )


def convert(array: pa.Array, source: pa.Field, target: pa.Field) -> tuple[pa.Array, Problems]:
    """The array in the target's type, and its bad values. A target of the null type takes any."""
    rules = target.metadata or {}
    spelled = Spelling.of(source)
    spelling = replace(spelled, date_format=Spelling.of(target).date_format or spelled.date_format)
    problems: Problems = {}
    if b"number" in rules:
        array, problems = _checked_numbers(as_text(array), spelling)
    elif not pa.types.is_null(target.type):
        array, problems = _to_type(simplest_layout(array), target.type, spelling)
    if b"max_length" in rules and pa.types.is_string(array.type):
        limit = int(rules[b"max_length"])
        for index in _indices(pc.greater(pc.utf8_length(array), limit)):
            text = array[index].as_py()
            problems[index] = f"{_shown(text)} has {len(text)} characters, and the column holds {limit}."
    if not target.nullable and array.null_count:
        problems = (
            dict.fromkeys(_indices(array.is_null()), "the value is empty, and one is required.") | problems
        )
    return array, problems


def _to_type(array: pa.Array, kind: pa.DataType, spelling: Spelling) -> tuple[pa.Array, Problems]:
    if array.type == kind:
        return array, {}
    if pa.types.is_string(kind):
        return as_text(array), {}
    if _casts_exactly(array.type, kind):
        with suppress(pa.ArrowInvalid):
            return array.cast(kind), {}
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.int8())
    text = as_text(array)
    converted = _cast_plain_text(text, kind, spelling)
    if converted is not None:
        return converted, {}
    return _parse_each(text, kind, lambda value: parse(value, kind, spelling))


def _casts_exactly(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether Arrow's own cast keeps the value or raises. Its others round or truncate in silence."""
    if pa.types.is_null(source):
        return True
    if pa.types.is_integer(source):
        return bool(pa.types.is_integer(target) or target == pa.float64() or pa.types.is_decimal(target))
    families = (pa.types.is_timestamp, pa.types.is_decimal, pa.types.is_time, pa.types.is_duration)
    return any(is_kind(source) and is_kind(target) for is_kind in families)


def _cast_plain_text(text: pa.Array, kind: pa.DataType, spelling: Spelling) -> pa.Array | None:
    """Arrow's quick cast, for a column that has only what it reads correctly; otherwise None."""
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    is_date = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    if not (is_number or is_date or pa.types.is_boolean(kind)) or (is_date and spelling.date_format):
        return None
    if is_number and _has_doubtful_point(text, spelling):
        return None
    if is_number and spelling.decimal == ",":
        if holds_any(text, "."):
            return None
        text = pc.replace_substring(text, ",", ".")
    # Arrow reads 0x10 as 16, and lets decimals with many digits or an exponent overflow.
    if is_number and holds_any(text, "xX" if pa.types.is_integer(kind) else "eE"):
        return None
    if is_number and not pa.types.is_integer(kind):
        longest = pc.max(pc.binary_length(text)).as_py() or 0
        if longest + getattr(kind, "scale", 0) > 38:
            return None
    if is_date and pc.any(pc.starts_with(text, "0000")).as_py():
        return None
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        pass
    # Arrow insists that text has an offset exactly when the type has a zone.
    between = pa.timestamp(kind.unit, None if kind.tz else "UTC") if pa.types.is_timestamp(kind) else kind
    with suppress(pa.ArrowInvalid):
        return pc.if_else(pc.equal(text, ""), None, text).cast(between).cast(kind)
    return None


def _has_doubtful_point(text: pa.Array, spelling: Spelling) -> bool:
    return spelling.has_semicolons and bool(pc.match_substring_regex(text, POINT_OR_THOUSANDS).true_count)


def _checked_numbers(text: pa.Array, spelling: Spelling) -> tuple[pa.Array, Problems]:
    has_points = spelling.decimal != "," and not _has_doubtful_point(text, spelling)
    if has_points and pc.all(pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$")).as_py():
        return text, {}
    return _parse_each(
        text, pa.string(), lambda value: str(number(value.strip(), spelling)) if value.strip() else None
    )


def _parse_each(
    text: pa.Array, kind: pa.DataType, read: Callable[[str], object]
) -> tuple[pa.Array, Problems]:
    distinct = text.dictionary_encode()
    values, reasons = [], {}
    for position, spelled in enumerate(distinct.dictionary.to_pylist()):
        try:
            values.append(read(spelled))
        except ValueError as error:
            values.append(None)
            reasons[position] = f"{_shown(spelled)} {error}"
    positions = distinct.indices.to_pylist() if reasons else []
    problems = {index: reasons[position] for index, position in enumerate(positions) if position in reasons}
    return pa.array(values, kind).take(distinct.indices), problems


def _indices(mask: pa.Array) -> list[int]:
    indices: list[int] = pc.indices_nonzero(mask).to_pylist()
    return indices


def _shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
