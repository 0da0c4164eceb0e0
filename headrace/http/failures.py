"""Tells the failures that another try may cure from those that it cannot."""

from collections.abc import Mapping
from copy import copy
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from headrace.core.errors import Fail

TRANSIENT_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})
# No server gets to park a run for longer than this many seconds at a time.
LONGEST_WAIT = 3600


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that `Retry-After` asks for, as a number or as a date."""
    value = headers.get("retry-after", "").strip()
    try:
        if value.replace(".", "", 1).isdecimal():
            seconds = float(value)
        else:
            when = parsedate_to_datetime(value)
            seconds = (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), LONGEST_WAIT)


def reworded[E: Fail](error: E, message: str) -> E:
    """The same failure, with its code and its advice on retrying, in other words."""
    clone = copy(error)
    clone.message, clone.args = message, (message,)
    return clone
