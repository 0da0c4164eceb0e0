"""HTTP connections that break off when their step is to stop, wherever they are waiting."""

import http.client
import io
import socket
from collections.abc import Buffer, Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection

from headrace.core.current_step import current_stop
from headrace.core.stop import Stop

type IsCommit = Callable[[str, str], bool]
"""Tells from a request's method and target whether it changes stored data."""


def _never(_method: str, _target: str) -> bool:
    return False


class StoppableAdapter(HTTPAdapter):
    """A commit is sent only by a step that is still wanted, and is then seen through to its answer.

    Broken off, it could still take effect, after its step had been shown as ended.
    """

    def __init__(self, is_commit: IsCommit = _never, **options: Any) -> None:
        super().__init__(**options)
        self._is_commit = is_commit

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _stoppable(type(pool).ConnectionCls, self._is_commit)
        return pool


def cutting(stop: Stop, connected: socket.socket) -> AbstractContextManager[None]:
    """For a block that waits on the socket. Closing it would wake nobody, but shutting it down does."""
    # The plain socket's method, since TLS's own takes apart what the waiting thread is using.
    return stop.interrupting(lambda: socket.socket.shutdown(connected, socket.SHUT_RDWR))


@cache
def _stoppable(kind: type[HTTPConnection], is_commit: IsCommit) -> type:
    return type(kind.__name__, (_Connection, kind), {"is_commit": staticmethod(is_commit)})


class _Connection(HTTPConnection):
    is_commit: IsCommit
    _stop = Stop()

    def connect(self) -> None:
        self._stop = current_stop()
        self._stop.abandoning(super().connect, lambda _: self.close())

    def request(self, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        if self.sock is None:
            self.connect()
        self._stop = current_stop()
        if self.is_commit(method, url):
            self._stop.before_commit()
            self._stop = Stop()
        with cutting(self._stop, self.sock):
            super().request(method, url, *args, **kwargs)

    def response_class(self, connected: socket.socket, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        response = http.client.HTTPResponse(connected, *args, **kwargs)
        response.fp = io.BufferedReader(_Incoming(response.fp.detach(), connected, self._stop))
        return response


class _Incoming(io.RawIOBase):
    """The headers and the body of an answer, on whichever thread they are read."""

    def __init__(self, raw: Any, connected: socket.socket, stop: Stop) -> None:
        self._raw, self._connected, self._stop = raw, connected, stop

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int | None:
        with cutting(self._stop, self._connected):
            count: int | None = self._raw.readinto(buffer)
        return count

    def close(self) -> None:
        self._raw.close()
        super().close()
