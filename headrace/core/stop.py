"""How a running step learns that nobody waits for it any more, and is broken off where it is blocked."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import copy_context

from headrace.core.errors import Fail

_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_BETWEEN_INTERRUPTS = 0.2


class Stop:
    """Belongs to one delivery of one try. Every method may be called from any thread."""

    def __init__(self, ask: Callable[[], None] = lambda: None) -> None:
        self.reason: tuple[str, str] | None = None
        """The message and the code that the try ends with, once it is to stop."""
        self.was_noticed = False
        """Whether the step's code has been told. What it returns after that may be half of its work."""
        self.has_committed = False
        self._ask = ask
        self._interrupts: dict[object, Callable[[], object]] = {}

    def request(self, message: str, code: str) -> None:
        if self.reason is None:
            self.reason = (message, code)
            if self._interrupts:
                threading.Thread(target=self._keep_interrupting, name="headrace-stop", daemon=True).start()

    def is_requested(self) -> bool:
        if self.reason is not None:
            self.was_noticed = True
        return self.was_noticed

    def check(self) -> None:
        if self.is_requested() and self.reason:
            raise Fail(*self.reason)

    def before_commit(self) -> None:
        """Call it last thing before a change that others can see. Unlike `check`, it reads the record."""
        if self.reason is None:
            self._ask()
        self.check()
        self.has_committed = True

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.check()
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _SECONDS_BETWEEN_CHECKS))
            self.check()

    def add_interrupt(self, interrupt: Callable[[], object]) -> Callable[[], object]:
        """Have `interrupt` called from another thread if the step is to stop. Gives what withdraws it."""
        key = object()
        self._interrupts[key] = interrupt
        if self.reason is not None:  # Looked at after the adding, so that no request falls between the two.
            del self._interrupts[key]
            self.check()
        return lambda: self._interrupts.pop(key, None)

    def forget_interrupts(self) -> None:
        self._interrupts.clear()

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """For a call that blocks. Once interrupted it never counts as done: a cut stream looks complete."""
        withdraw = self.add_interrupt(interrupt)
        try:
            yield
        finally:
            withdraw()
            self.check()

    def abandoning[T](self, call: Callable[[], T], discard: Callable[[T], object]) -> T:
        """For a call that cannot be interrupted and changes nothing, such as connecting.

        It runs on a thread of its own. If the step stops first, `discard` gets the result.
        """
        outcome: Future[T] = Future()
        woken = threading.Event()
        outcome.add_done_callback(lambda _: woken.set())

        def work() -> None:
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

        try:
            with self.interrupting(woken.set):
                threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
                woken.wait()
        except Fail:
            outcome.add_done_callback(lambda done: done.exception() or discard(done.result()))
            raise
        return outcome.result()

    def _keep_interrupting(self) -> None:
        """Again and again, since a database ignores a cancellation that comes between two statements."""
        while interrupts := list(self._interrupts.values()):
            for interrupt in interrupts:
                with suppress(Exception):  # What it was to interrupt may just have ended.
                    interrupt()
            time.sleep(_SECONDS_BETWEEN_INTERRUPTS)
