"""Spells values of any type as text that reads back as the same value."""

from base64 import b64encode
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.core.errors import Fail
from headrace.rows.json_values import ENCODER


def as_text(array: pa.Array) -> pa.Array:
    """Numbers in plain digits, times in ISO 8601, bytes in base64 and nested values as JSON."""
    array = simplest_layout(array)
    kind = array.type
    if pa.types.is_string(kind):
        return array
    if pa.types.is_nested(kind):
        return _each(python_values(array), lambda value: ENCODER.encode(value).decode())
    if pa.types.is_binary(kind):
        return _each(array.to_pylist(), lambda value: b64encode(value).decode())
    if pa.types.is_duration(kind) or pa.types.is_interval(kind):
        return _each(python_values(array), lambda value: ENCODER.encode(value).decode().strip('"'))
    text = array.cast(pa.string())
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring(text, "." + "0" * _FRACTION_DIGITS[kind.unit], "")
    if (pa.types.is_floating(kind) or pa.types.is_decimal(kind)) and holds_any(text, "eE"):
        scientific = pc.fill_null(pc.match_substring(text, "e", ignore_case=True), False)
        return pc.replace_with_mask(text, scientific, _each(text.filter(scientific).to_pylist(), _in_digits))
    return text


_FRACTION_DIGITS = {"s": 1, "ms": 3, "us": 6, "ns": 9}


def _in_digits(scientific: str) -> str:
    number = Decimal(scientific)
    return f"{number:f}" if abs(number.adjusted()) < 40 else scientific


def _each(values: list[Any], spell: Callable[[Any], str]) -> pa.Array:
    return pa.array([None if value is None else spell(value) for value in values], pa.string())


def simplest_layout(array: pa.Array) -> pa.Array:
    """The array in the simplest of Arrow's several layouts for its values."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return simplest_layout(array.dictionary_decode())
    if isinstance(kind, pa.UuidType):
        return _each(array.to_pylist(), str)
    if isinstance(kind, pa.BaseExtensionType):
        return simplest_layout(array.storage)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return array.cast(pa.string())
    if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind):
        return array.cast(pa.binary())
    return array


def python_values(array: pa.Array) -> list[Any]:
    """Python has no nanoseconds, so a time that has some comes as text rather than cut short."""
    kind = array.type
    if getattr(kind, "unit", None) == "ns":
        coarser = pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")
        try:
            array = array.cast(pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else coarser)
        except pa.ArrowInvalid:
            array = array.cast(pa.string())
    try:
        values: list[Any] = array.to_pylist(maps_as_pydicts="strict" if "map<" in str(kind) else None)
    except (ValueError, OverflowError, KeyError) as error:
        cause = str(error).partition(".")[0]
        raise Fail(
            f"A column of the type {kind} has a value that Python cannot hold ({cause}). "
            "Leave the column out, or copy it to Parquet.",
            "UnreadableValue",
        ) from None
    return values


def text_bytes(text: pa.Array) -> bytes:
    """The values of a string array, run together."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return b""
    bounds = memoryview(offsets).cast("B").cast("i")
    return bytes(memoryview(data)[bounds[text.offset] : bounds[text.offset + len(text)]])


def holds_any(text: pa.Array, characters: str) -> bool:
    """A test of a whole column at once, far quicker than one of each value. It may err towards yes."""
    data = text_bytes(text)
    return any(character.encode() in data for character in characters)


def joined(*parts: str | pa.Array, **options: object) -> pa.Array:
    """Join texts row by row. The last part is the separator."""
    # Arrow infers the type of a bare string slowly, so each is given its type.
    typed = (pa.scalar(part, pa.string()) if isinstance(part, str) else part for part in parts)
    return pc.binary_join_element_wise(*typed, **options)
