"""A SQLite connection that gives up a long statement, or its wait for a lock, when its step is to stop.

Nothing interrupts SQLite's own wait for a lock, so that is kept short and repeated here.
"""

import sqlite3
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from headrace.core.current_step import current_stop

_LONGEST_WAIT = 600.0
_ONE_WAIT = 0.25
_INSTRUCTIONS_BETWEEN_CHECKS = 1_000_000


class WaitingConnection(sqlite3.Connection):
    """Give it to `sqlite3.connect` as the `factory`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["timeout"] = _ONE_WAIT
        super().__init__(*args, **kwargs)
        self.watch()

    def watch(self, is_out_of_time: Callable[[], bool] = lambda: False) -> None:
        self.stop = stop = current_stop()
        self.is_out_of_time = is_out_of_time
        self.set_progress_handler(
            lambda: stop.is_requested() or is_out_of_time(), _INSTRUCTIONS_BETWEEN_CHECKS
        )

    def cursor(self, factory: Any = None) -> Any:
        return super().cursor(factory or _Cursor)

    def execute(self, statement: str, parameters: Any = (), /) -> sqlite3.Cursor:
        cursor: sqlite3.Cursor = self.cursor()
        return cursor.execute(statement, parameters)

    def commit(self) -> None:
        """The step's right is checked again after each wait for readers to finish."""
        commit = super().commit

        def checked() -> None:
            if self.in_transaction:
                self.stop.before_commit()
            commit()

        self.patiently(checked)

    def patiently[T](self, call: Callable[[], T]) -> T:
        give_up = time.monotonic() + _LONGEST_WAIT
        while True:
            began = time.monotonic()
            try:
                return call()
            except sqlite3.OperationalError as error:
                is_busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                # SQLite answers at once where waiting cannot help, as in a deadlock.
                has_waited = time.monotonic() - began > _ONE_WAIT / 2
                if not (is_busy and has_waited) or began > give_up or self.is_out_of_time():
                    raise
            self.stop.check()


class _Cursor(sqlite3.Cursor):
    def execute(self, statement: str, parameters: Any = (), /) -> Self:
        connection: Any = self.connection
        connection.patiently(partial(super().execute, statement, parameters))
        return self
