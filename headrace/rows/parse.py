"""Reads one value from text as people write it, and refuses to guess where it could mean two things."""

import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from math import isinf

import msgspec
import pyarrow as pa

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
# Full-width digits and marks, and the spaces that do not break.
_PLAIN_FORMS = {code + 0xFEE0: code for code in b"0123456789+-.,"} | dict.fromkeys((0xA0, 0x202F), ord(" "))
_NEGATIVE = re.compile(r"^(?:\(([\d.].*)\)|([\d.].*)-|\u2212(.*))$")
_YEAR_LAST = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)\b")
_DATE_AND_CLOCK = re.compile(r"(.*?)(?:,?[ T]+(\d\d?:\d\d.*))?", re.DOTALL)
_DATE_SPELLINGS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_CLOCK_SPELLINGS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")
POINT_OR_THOUSANDS = r"^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$"
_LARGEST_FLOAT32 = 3.4028235e38


@dataclass(frozen=True)
class Spelling:
    """What the user said about how a column's dates and numbers are written."""

    date_format: str | None = None
    decimal: str | None = None
    has_semicolons: bool = False
    """The file is delimited by semicolons, which suggests that `.` separates thousands."""

    @classmethod
    def of(cls, field: pa.Field) -> "Spelling":
        metadata = field.metadata or {}
        date_format, decimal = (
            metadata.get(key, b"").decode() or None for key in (b"date_format", b"decimal")
        )
        return cls(date_format, decimal, b"semicolons" in metadata)


def parse(text: str, kind: pa.DataType, spelling: Spelling) -> object:
    """The value, or a ValueError whose message completes the sentence "'text' ..."."""
    text = text.strip()
    if not text:
        return None
    if pa.types.is_boolean(kind):
        if text.lower() not in _BOOLEANS:
            raise ValueError("is not true or false.")
        return _BOOLEANS[text.lower()]
    if pa.types.is_integer(kind):
        return _integer(number(text, spelling), kind)
    if pa.types.is_floating(kind):
        return _float(text, kind, spelling)
    if pa.types.is_decimal(kind):
        return _decimal(number(text, spelling), kind)
    if pa.types.is_timestamp(kind):
        return _timestamp(_datetime(text, spelling), kind)
    if pa.types.is_date(kind):
        moment = _datetime(text, spelling)
        if moment.time() != time():
            raise ValueError("has a time of day, which a date would lose.")
        return moment.date()
    if pa.types.is_time(kind):
        if (clock := _clock(text)).utcoffset():
            raise ValueError("has a time zone, which a time of day would lose.")
        return clock.replace(tzinfo=None)
    try:
        if pa.types.is_binary(kind):
            return b64decode(text, validate=True)
        if pa.types.is_duration(kind):
            return msgspec.convert(text, timedelta)
    except ValueError:
        expected = "base64" if pa.types.is_binary(kind) else "an ISO 8601 duration"
        raise ValueError(f"is not {expected}.") from None
    raise ValueError(f"cannot be turned into {kind}.")


def number(text: str, spelling: Spelling) -> Decimal:
    text = text.translate(_PLAIN_FORMS)
    text = _NEGATIVE.sub(r"-\1\2\3", text)
    if spelling.has_semicolons and re.match(POINT_OR_THOUSANDS, text):
        raise ValueError(
            "may have a point between thousands, since the file has semicolons. "
            'Say which mark is the decimal one: Csv(decimal=",") or ".".'
        )
    # 1,234.5 and 1,234,567 can be read in one way only. 1,234 cannot, and nor can its neighbours in 1.234,5.
    is_english = re.search(r",\d{3}[,.]", text)
    if mark := spelling.decimal or (is_english and "."):
        group = "[, ']" if mark == "." else "[. ']"
        if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+(\{mark}\d*)?", text):
            text = re.sub(group, "", text)
        if mark == "," and "." in text:
            raise ValueError("has a point, and the decimal mark was given as a comma.")
        text = text.replace(mark, ".")
    if _PLAIN_NUMBER.fullmatch(text):
        return Decimal(text)
    if not spelling.decimal and re.fullmatch(r"[+-]?\d[\d.,'\s]*\d", text):
        raise ValueError('is not a plain number. Say which mark is the decimal one: Csv(decimal=",") or ".".')
    raise ValueError("is not a number.")


def _integer(value: Decimal, kind: pa.DataType) -> int:
    if value != value.to_integral_value():
        raise ValueError("is not a whole number.")
    low = -(1 << kind.bit_width - 1) if pa.types.is_signed_integer(kind) else 0
    high = low + (1 << kind.bit_width) - 1
    if not low <= value <= high:
        raise ValueError(f"is outside the column's range, {low} to {high}.")
    return int(value)


def _float(text: str, kind: pa.DataType, spelling: Spelling) -> float:
    if text.lower().lstrip("+-") in ("nan", "inf", "infinity"):
        return float(text)
    value = float(number(text, spelling))
    if isinf(value) or (kind == pa.float32() and abs(value) > _LARGEST_FLOAT32):
        raise ValueError("is too large for the column.")
    return value


def _decimal(value: Decimal, kind: pa.DataType) -> Decimal:
    exactly = Context(prec=kind.precision, traps=[Inexact, InvalidOperation])
    try:
        return value.quantize(Decimal(1).scaleb(-kind.scale), context=exactly)
    except ArithmeticError:
        raise ValueError(
            f"does not fit {kind.precision} digits with {kind.scale} after the point, and is not rounded."
        ) from None


def _timestamp(moment: datetime, kind: pa.DataType) -> datetime:
    """Arrow stores a time with a zone as UTC, and takes one without as UTC already."""
    if moment.microsecond % {"s": 1_000_000, "ms": 1000}.get(kind.unit, 1):
        raise ValueError("has a finer fraction of a second than the column holds.")
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment
    except OverflowError:
        raise ValueError("is outside the years 1 to 9999.") from None


def _datetime(text: str, spelling: Spelling) -> datetime:
    if spelling.date_format:
        with suppress(ValueError):
            return datetime.strptime(text, spelling.date_format)  # noqa: DTZ007
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if spelling.date_format:
        raise ValueError(f"is not a date in the format {spelling.date_format}.")
    # A date such as 31.01.2024 has the day first in every country that writes it so.
    text = re.sub(r"^(\d\d?)\.(\d\d?)\.(\d{4})\b", r"\3-\2-\1", text)
    if _YEAR_LAST.match(text):
        # Even 31/01/2024 is refused, or a column would load in part and then fail at 01/02/2024.
        raise ValueError(
            'may have the day or the month first. Say which, with Csv(date_format="%d/%m/%Y") '
            'or types={"column": "date(%m/%d/%Y)"}.'
        )
    if parts := _DATE_AND_CLOCK.fullmatch(text):
        words = " ".join(re.split(r"[\s/.,-]+", parts[1]))
        for date_spelling in _DATE_SPELLINGS:
            with suppress(ValueError):
                day: date = datetime.strptime(words, date_spelling).date()  # noqa: DTZ007
                return datetime.combine(day, _clock(parts[2]) if parts[2] else time())
    raise ValueError("is not a date. Write it as 2024-01-31, or give its format.")


def _clock(text: str) -> time:
    if ":" in text:
        with suppress(ValueError):
            return time.fromisoformat(text)
        for clock_spelling in _CLOCK_SPELLINGS:
            with suppress(ValueError):
                return datetime.strptime(text, clock_spelling).time()  # noqa: DTZ007
    raise ValueError("is not a time of day.")
