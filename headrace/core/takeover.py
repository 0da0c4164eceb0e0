"""When this process last took on the unfinished work of one that had ended."""

from headrace.core import clock

_took_over = clock.seconds()


def note_takeover() -> None:
    """Say that this process has just taken on the unfinished work of another."""
    global _took_over
    _took_over = clock.seconds()


def last_takeover() -> float:
    return _took_over
