"""What the channels that POST JSON have in common."""

from dataclasses import dataclass, field
from typing import Any

from headrace.http.app_settings import Setting
from headrace.http.auth import ManagedIdentity
from headrace.http.request import Request
from notifications.connections import Connection
from notifications.pacing import paced

# A Logic App with a Response action has two minutes to give it.
_TIMEOUT = 130


@dataclass(frozen=True)
class _Address(Setting):
    """A setting's URL without its channel prefix. As a `Setting`, it is named in errors and never shown."""

    url: str = field(repr=False)

    def read(self) -> str:
        return self.url


def post(connection: Connection, body: Any, interval: float = 0) -> None:
    """Any 2xx counts. A 202 means accepted, so a `Location` that comes with it is not polled."""
    from headrace.http.client import download

    resource = connection.option("resource")
    request = Request(
        _Address(connection.name, connection.address),
        method="POST",
        body=body,
        auth=ManagedIdentity(resource, connection.option("clientId")) if resource else None,
        timeout=_TIMEOUT,
    )
    with paced(connection.address, interval), download(request) as answer:
        answer.discard()
