"""What to send, in a form that can be stored: secrets are still `Setting`s."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from ipaddress import ip_address

from headrace.core.errors import Fail
from headrace.core.settings import offline
from headrace.http.app_settings import Setting
from headrace.http.auth import Auth

type Fields = Mapping[str, str | int | Setting]


@dataclass(frozen=True)
class Request:
    url: str | Setting
    _: KW_ONLY
    method: str = "GET"
    path: str = ""
    """Added to the end of the URL's path, for a URL that is a setting."""
    query: Fields | None = None
    headers: Fields | None = None
    body: object = None
    """Text and bytes are sent as they are, anything else as JSON."""
    auth: Auth | None = None
    timeout: float = 60
    """Seconds that the server has for one answer."""
    verify_tls: bool = True


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refuse_if_offline(host: str, connection: str | None = None) -> None:
    """Refuse a host beyond this machine when the process is offline."""
    if offline() and not is_loopback(host):
        what = f"The connection '{connection}' to {host}" if connection else f"The call to {host}"
        advice = " Point it at this machine, or run without --offline." if connection else ""
        raise Fail(f"{what} would leave this machine, and this run is offline.{advice}", "Offline")
