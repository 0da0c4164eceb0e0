import shutil
import sys
import threading
from pathlib import Path

import pytest

from tests.support.hosts import open_host
from tests.support.receiver import Reply


@pytest.fixture
def way():
    return "warm"


@pytest.fixture
def pipelines(project):
    shutil.copytree(Path(__file__).parent / "project", project, dirs_exist_ok=True)


@pytest.fixture
def host(project, pipelines, way):
    with open_host(project, way) as host:
        try:
            yield host
        finally:
            (project / "open").touch()


@pytest.fixture
def work(host):
    """The module of the pipelines, with what their activities saw."""
    return sys.modules["pipelines.work"]


@pytest.fixture
def slow(receiver):
    """A source of one row, named after its path. It holds back /old.csv until `release` is set."""
    receiver.release = threading.Event()

    def answer(request):
        if "old" in request.path:
            receiver.release.wait(60)
        return Reply(200, f"id\n{request.path[1:-4]}\n".encode())

    receiver.answer = answer
    receiver._server.handle_error = lambda *_: None  # Its callers hang up.
    yield receiver
    receiver.release.set()
