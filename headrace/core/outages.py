"""Keeps faults of Headrace's own store away from pipelines and steps.

Pipeline code that could catch one would take a path that its replay does not, and a step that failed
with one would have done its work for nothing. So both wait until the store is back.
"""

import functools
import itertools
import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal

from headrace.core.errors import Transient
from headrace.core.redaction import redact

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2
_log = logging.getLogger("headrace.host")

running: ContextVar[Literal["pipeline", "step"] | None] = ContextVar("headrace_running", default=None)
"""Whose code this is. Anyone else, such as an HTTP request, is told of a fault at once."""


class StoreFault(BaseException):
    """Carries a fault that waiting cannot mend past every `except` in pipeline code. See its cause."""


def outlast[T](use_store: Callable[[], T]) -> T:
    """Try for as long as the fault is a passing one. On Azure, `functionTimeout` is the limit."""
    failures = itertools.count()
    while True:
        try:
            return use_store()
        except Transient as outage:
            if (count := next(failures)) % 30 == 0:
                _log.error("Waiting for storage. %s", redact(outage.message))
            time.sleep(min(_FIRST_PAUSE * 2 ** min(count, 10), _LONGEST_PAUSE))


def shielded[**P, T](use_store: Callable[P, T]) -> Callable[P, T]:
    """For a function that pipelines and steps reach without knowing it."""

    @functools.wraps(use_store)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if running.get() is None:
            return use_store(*args, **kwargs)
        try:
            return outlast(lambda: use_store(*args, **kwargs))
        except Exception as fault:
            if running.get() == "pipeline":
                raise StoreFault from fault
            raise

    return call
