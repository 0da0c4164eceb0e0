"""Fires the app's timer and blob functions, as the Functions host's extensions do."""

import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

from azure.functions.timer import TimerRequest

from headrace.core import clock
from headrace.core.redaction import redact
from headrace.local.app import App, Function
from headrace.local.watching import watch
from headrace.stores.files.base import Entry
from headrace.triggers.attached import described
from headrace.triggers.rules import Cron

_TIMER_POLL_SECONDS = 0.05
_LONGEST_START = 10
_TRIES = 5
_SECONDS_AFTER_A_FAULT = 2

_log = logging.getLogger("headrace.host")


@contextmanager
def firing_triggers(app: App) -> Iterator[None]:
    """It is entered once every binding has had its first turn, so that no file slips in before."""
    stop = threading.Event()
    threads = []
    for kind, serve in (("timerTrigger", _serve_timer), ("blobTrigger", _serve_blobs)):
        for function in app.with_trigger(kind):
            ready = threading.Event()
            thread = threading.Thread(target=serve, args=(app, function, ready, stop), daemon=True)
            thread.start()
            threads.append((thread, ready))
    try:
        deadline = time.monotonic() + _LONGEST_START
        for _, ready in threads:
            ready.wait(deadline - time.monotonic())
        yield
    finally:
        stop.set()
        for thread, _ in threads:
            thread.join(timeout=5)


def _serve_timer(app: App, function: Function, ready: threading.Event, stop: threading.Event) -> None:
    """A laptop's host is down most of the time, so it fires at once, as Azure's does when past due."""
    rule = Cron(function.trigger["schedule"], UTC)
    due: datetime | None = clock.now()
    while due and not stop.is_set():
        if (now := clock.now()) >= due:
            due = rule.next_after(now)
            _invoke(app, function, TimerRequest(past_due=not ready.is_set()))
            ready.set()
        stop.wait(_TIMER_POLL_SECONDS)


@dataclass(frozen=True)
class _BlobReference:
    """The part of a BlobClient that the app uses, for blobs and for files in a folder alike."""

    container_name: str
    blob_name: str
    file: Entry

    def get_blob_properties(self) -> SimpleNamespace:
        return SimpleNamespace(size=self.file.size, etag=self.file.version, last_modified=self.file.modified)


def _serve_blobs(app: App, function: Function, ready: threading.Event, stop: threading.Event) -> None:
    binding = function.trigger
    folder = re.sub(r"\{name\}$", "", binding["path"]).replace("}}", "}").rstrip("/")
    # Polling announces whatever is there, and Event Grid only what is created from now on.
    existing = binding.get("source") != "EventGrid"
    fault = None
    while not stop.is_set():
        try:
            for files in watch(binding["connection"], folder, stop, existing=existing):
                ready.set()
                fault = None
                for file in files:
                    container, _, name = file.path.partition("/")
                    reference = _BlobReference(container, name, file)
                    for attempt in range(_TRIES):
                        if stop.is_set() or _invoke(app, function, reference, quiet=attempt < _TRIES - 1):
                            break
        except Exception as error:
            if fault != (fault := redact(described(error))):
                _log.error("Cannot watch %s: %s It is tried again.", folder, fault)
            ready.set()
            stop.wait(_SECONDS_AFTER_A_FAULT)


def _invoke(app: App, function: Function, value: object, *, quiet: bool = False) -> bool:
    try:
        app.invoke(function, value)
    except Exception as error:
        if not quiet:
            _log.error("%s failed: %s", function.name, redact(described(error)))
        return False
    return True
