"""The Durable client, for the activities that start or signal other runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from durabletask.client import TaskHubGrpcClient

type Client = TaskHubGrpcClient

_client: ContextVar[Client] = ContextVar("headrace_client")


def durable_client() -> Client:
    """The client that the host bound to the running internal activity."""
    return _client.get()


@contextmanager
def using_client(client: Client) -> Iterator[None]:
    token = _client.set(client)
    try:
        yield
    finally:
        _client.reset(token)
