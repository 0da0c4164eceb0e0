"""The HTTP API as commands use it. Locally its handlers are called in this process, so both act alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace.cli.api.base import Api
from headrace.cli.api.local import executing, reading
from headrace.core.errors import Fail
from headrace.runs import control

__all__ = ["Api", "find_run", "open_api"]


@contextmanager
def open_api(
    project: Path, url: str | None, *, executes: bool = False, offline: bool = False
) -> Iterator[Api]:
    """The app at `url`, or else the project's local runs. Unless it `executes`, no step runs here."""
    if url is not None:
        from headrace.cli.api.remote import RemoteApi

        if offline:
            raise Fail("--offline cannot apply to the app at --url. Leave one of them out.", "InvalidOption")
        with RemoteApi(url) as remote:
            yield remote
    else:
        with executing(project, offline) if executes else reading(project) as local:
            yield local


def find_run(project: Path, url: str | None, given: str) -> str:
    """The whole id of a run that exists, found before a host is opened and creates its state."""
    if url is not None:
        return given
    with reading(project) as api:
        return control.find_run(api.full_id(given)).summary.id
