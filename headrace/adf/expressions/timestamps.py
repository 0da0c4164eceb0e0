"""Timestamps as .NET has them: to 100 ns, and remembering whether they were marked as UTC."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

from headrace.adf.expressions.errors import Invalid
from headrace.core.errors import did_you_mean

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
TICKS_PER_SECOND = 10_000_000

_MONTH_NUMBERS = {name.lower()[:end]: n for n, name in enumerate(MONTHS, 1) for end in (3, None)}
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?))?",
    r"(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.](?P<year>\d{4}|\d\d)",
    r"(?:[a-z]+,\s*)?(?P<day>\d\d?)[-/ ](?P<month>[a-z]+)[-/ ,]+(?P<year>\d{4})",
    r"(?:[a-z]+,\s*)?(?P<month>[a-z]+)\s+(?:(?P<day>\d\d?),?\s+)?(?P<year>\d{4})",
)
_TIME = (
    r"(?:(?:T|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,](?P<fraction>\d+))?)?"
    r"(?:\s*(?P<half>[ap])m)?)?\s*(?:(?P<utc>Z|GMT)|(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?"
)


@dataclass(frozen=True, slots=True)
class Timestamp:
    clock: datetime
    """Whole seconds, without a zone."""
    fraction: int = 0
    """In ticks of 100 ns."""
    suffix: str = ""
    """`Z`, `+00:00` for a time that came with an offset, or nothing."""

    @classmethod
    def of(cls, moment: datetime) -> "Timestamp":
        clock = moment.astimezone(UTC) if moment.tzinfo else moment
        return cls(
            clock.replace(tzinfo=None, microsecond=0), clock.microsecond * 10, "Z" * bool(moment.tzinfo)
        )

    @classmethod
    def parse(cls, text: str) -> "Timestamp":
        for pattern in _patterns():
            if len(text) < 200 and (found := pattern.fullmatch(text.strip())):
                try:
                    return _from_fields(found.groupdict())
                except (ValueError, KeyError, OverflowError):
                    break
        raise Invalid("the text is not a timestamp such as 2024-03-05T14:07:09Z or 03/05/2024 (month first)")

    def at(self, clock: datetime) -> "Timestamp":
        return replace(self, clock=clock)

    def as_utc(self) -> datetime:
        return self.clock.replace(tzinfo=UTC, microsecond=self.fraction // 10)

    def __str__(self) -> str:
        return f"{self.clock.isoformat()}.{self.fraction:07d}{self.suffix}"


@cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile(date + _TIME, re.IGNORECASE | re.ASCII) for date in _DATES]


def _from_fields(fields: dict[str, str | None]) -> Timestamp:
    def number(name: str, default: int = 0) -> int:
        return int(fields[name] or default)

    year, hour, month = number("year"), number("hour"), fields["month"] or ""
    if len(fields["year"] or "") == 2:
        year += 2000 if year < 50 else 1900
    if fields["half"] and hour <= 12:
        hour = hour % 12 + 12 * (fields["half"].lower() == "p")
    month_number = int(month) if month.isdigit() else _MONTH_NUMBERS[month.lower()]
    clock = datetime(year, month_number, number("day", 1), hour, number("minute"), number("second"))  # noqa: DTZ001
    fraction = int((fields["fraction"] or "")[:7].ljust(7, "0"))
    if fields["sign"]:
        offset = timedelta(hours=number("hours"), minutes=number("minutes"))
        return Timestamp(clock - offset if fields["sign"] == "+" else clock + offset, fraction, "+00:00")
    return Timestamp(clock, fraction, "Z" if fields["utc"] else "")


def time_zone(name: str) -> ZoneInfo:
    """The zone with this Windows name (`W. Europe Standard Time`, in any letter case) or IANA name."""
    from tzlocal.windows_tz import win_tz

    key = next((iana for windows, iana in win_tz.items() if windows.lower() == name.lower()), name)
    try:
        return ZoneInfo(key)
    except (KeyError, ValueError, OSError):
        raise Invalid(f"there is no time zone '{name[:100]}'.{did_you_mean(name, win_tz)}") from None


def time_span(text: str) -> timedelta:
    """A .NET time span, `[d.]hh:mm:ss`. A bare number is days."""
    found = re.fullmatch(
        r"(\d{1,6})|(?:(\d{1,6})[.:])??(\d{1,6}):(\d\d?)(?::(\d\d?(?:\.\d+)?))?", text.strip()
    )
    if not found:
        raise Invalid(f"'{text[:100]}' is not a time span such as 0.12:00:00 (days.hours:minutes:seconds)")
    only_days, days, hours, minutes, seconds = (float(group or 0) for group in found.groups())
    return timedelta(days=only_days + days, hours=hours, minutes=minutes, seconds=seconds)
