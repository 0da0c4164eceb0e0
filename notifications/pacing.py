"""Spaces out this process's messages to one address, and holds them all back when it says to wait."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.core.current_step import current_stop
from headrace.core.errors import Transient

# A longer wait, in seconds, is left to a durable timer, which holds no thread.
LONGEST_PAUSE = 60

_lock = threading.Lock()
_next_turn: dict[str, float] = {}


@contextmanager
def paced(address: str, interval: float) -> Iterator[None]:
    """Wait for a turn to send to `address`, which takes one message every `interval` seconds."""
    give_up = time.monotonic() + LONGEST_PAUSE
    # Nobody books a turn ahead, so that a Retry-After also holds those who are already waiting.
    while wait := _take_turn(address, interval):
        if time.monotonic() + wait > give_up:
            raise Transient("The channel's rate limit leaves no room for this message yet.", 429, wait)
        current_stop().sleep(wait)
    try:
        yield
    except Transient as error:
        if error.retry_after:
            with _lock:
                _next_turn[address] = max(_next_turn[address], time.monotonic() + error.retry_after)
        raise


def _take_turn(address: str, interval: float) -> float:
    """0 if the turn is now the caller's, or else the seconds until the next one."""
    with _lock:
        now = time.monotonic()
        wait = max(_next_turn.get(address, now) - now, 0)
        if not wait:
            _next_turn[address] = now + interval
        return wait
