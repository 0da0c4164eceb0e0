"""Python's values as the JSON that ADF's expressions work on."""

import dataclasses
import math
from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any

from headrace.engine.values.rows import Rows

_PLAIN = (str, int, bool, type(None))


def as_json(value: Any) -> Any:
    """A Python value as an expression sees it. A number with more digits than a double holds stays text."""
    if type(value) in _PLAIN:
        return value
    match value:
        case float():
            return value if math.isfinite(value) else str(value)
        case Mapping():
            return {str(key): as_json(item) for key, item in value.items()}
        case Rows() if all(type(item) in _PLAIN for row in value for item in row.values()):
            return value
        case list() | tuple() | set() | frozenset() | Rows():
            return [as_json(item) for item in value]
        case Decimal() if value.is_finite() and value.as_tuple().exponent >= 0:  # type: ignore[operator]
            return int(value)
        case Decimal():
            return (
                float(value) if value.is_finite() and Decimal(repr(float(value))) == value else f"{value:f}"
            )
        case datetime():
            clock = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            return (clock.isoformat().rstrip("0") if clock.microsecond else clock.isoformat()) + "Z"
        case date():
            return f"{value.isoformat()}T00:00:00Z"
        case bytes():
            return b64encode(value).decode()
        case Enum():
            return as_json(value.value)
    if dataclasses.is_dataclass(value):
        return {each.name: as_json(getattr(value, each.name)) for each in dataclasses.fields(value)}
    return str(value)
