"""Serves the monitor's files. They hold no data, so they need no key; the page asks for one."""

import hashlib
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import azure.functions as func

from headrace.api.routing import Route
from headrace.core.errors import Fail
from headrace.engine.runtime.client import Client

_FOLDER = Path(__file__).parent / "static"
# Not from `mimetypes`, which on Windows asks the registry and may call a script plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-cache",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def monitor(request: func.HttpRequest, _: Client) -> func.HttpResponse:
    # The page's links are relative, and a key that was put in the address should not stay there.
    ends_in_slash = urlsplit(request.url).path.endswith("/")
    if ends_in_slash or request.params:
        location = "../monitor" if ends_in_slash else "monitor"
        return func.HttpResponse(status_code=302, headers={**_HEADERS, "Location": location})
    return _file(request, "index.html")


def monitor_file(request: func.HttpRequest, _: Client) -> func.HttpResponse:
    return _file(request, request.route_params["file"])


def _file(request: func.HttpRequest, name: str) -> func.HttpResponse:
    if (content := _files().get(name)) is None:
        raise Fail(f"The monitor has no file {name[:100]!r}.", "NotFound")
    tag = f'"{hashlib.sha256(content).hexdigest()[:20]}"'
    headers = {**_HEADERS, "ETag": tag, "Content-Type": f"{_TYPES[Path(name).suffix]}; charset=utf-8"}
    if request.headers.get("If-None-Match") == tag:
        return func.HttpResponse(status_code=304, headers=headers)
    return func.HttpResponse(content, headers=headers)


@cache
def _files() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in _FOLDER.iterdir() if path.suffix in _TYPES}


ROUTES = [
    Route("GET", "monitor", monitor, func.AuthLevel.ANONYMOUS),
    Route("GET", "monitor/{file}", monitor_file, func.AuthLevel.ANONYMOUS),
]
