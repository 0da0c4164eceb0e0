"""The values of the language: JSON's, with any sequence serving as an array."""

import json
from base64 import b64decode, b64encode
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeGuard

from headrace.adf.expressions.errors import Invalid
from headrace.core.json_files import parse_json

INT64 = range(-(2**63), 2**63)
# One expression may handle this many characters in all. ADF stops a value at 4 MB.
LARGEST = 256 * 1024 * 1024
MISSING: Any = object()

type Array = Sequence[Any]
type Object = Mapping[str, Any]


def is_array(value: object) -> TypeGuard[Array]:
    return type(value) is list or (isinstance(value, Sequence) and not isinstance(value, str | bytes))


def is_object(value: object) -> TypeGuard[Object]:
    return type(value) is dict or isinstance(value, Mapping)


def is_number(value: object) -> TypeGuard[int | float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


def kind(value: object) -> str:
    """The value's type, as errors name it."""
    if value is None:
        return "null"
    for cls, name in ((bool, "a Boolean"), (int, "an integer"), (float, "a decimal"), (str, "a string")):
        if isinstance(value, cls):
            return name
    return "an array" if is_array(value) else "an object"


def find(mapping: Object, name: str, default: Any = MISSING) -> Any:
    """The entry of that name in any letter case, an exact match first."""
    if name in mapping:
        return mapping[name]
    folded = name.lower()
    for key in mapping:
        if key.lower() == folded:
            return mapping[key]
    return default


def check_size(characters: int) -> None:
    if characters > LARGEST:
        raise Invalid(f"the expression would handle more than {LARGEST // 2**20} MB of data")


def identity(value: object) -> Hashable:
    """Equal for values that the language calls equal: 1 is 1.0, but not true."""
    if isinstance(value, bool):
        return (bool, value)
    if value is None or isinstance(value, str | int | float):
        return value
    if is_object(value):
        return frozenset((key, identity(item)) for key, item in value.items())
    return tuple(map(identity, value)) if is_array(value) else value


def to_text(value: object) -> str:
    """The value as `string()` and `@{}` write it."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, float):
        return _float_text(value)
    if is_binary(value):
        return to_bytes(value).decode(errors="replace")
    return to_json(value) if is_array(value) or is_object(value) else str(value)


def _float_text(value: float) -> str:
    """As .NET prints it: the shortest digits, and an exponent from 1E+15 up and 1E-05 down."""
    digits = Decimal(repr(value)).normalize()
    if -5 < digits.adjusted() < 15:
        return f"{digits:f}"
    return f"{digits.scaleb(-digits.adjusted()):f}E{digits.adjusted():+03d}"


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_encodable)


def _encodable(value: object) -> object:
    return dict(value) if is_object(value) else list(value) if is_array(value) else str(value)


def from_json(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise Invalid(str(error)) from None


def binary(content: bytes, content_type: str = "application/octet-stream") -> dict[str, str]:
    return {"$content-type": content_type, "$content": b64encode(content).decode()}


def is_binary(value: object) -> TypeGuard[Mapping[str, str]]:
    return is_object(value) and isinstance(value.get("$content"), str) and "$content-type" in value


def from_base64(text: str) -> bytes:
    try:
        return b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Invalid("the text is not base64") from None


def to_bytes(value: object) -> bytes:
    return from_base64(value["$content"]) if is_binary(value) else to_text(value).encode(errors="replace")
