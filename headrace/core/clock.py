"""The time, from one place, so that a test can move it."""

import time
from datetime import UTC, datetime

_offset = 0.0


def seconds() -> float:
    """Seconds since the epoch."""
    return time.time() + _offset


def now() -> datetime:
    return datetime.fromtimestamp(seconds(), UTC)


def move_to(moment: float | None) -> None:
    """Have this process's clock run on from `moment`, or with None from the real time."""
    global _offset
    _offset = 0.0 if moment is None else moment - time.time()
