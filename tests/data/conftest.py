import os
import uuid

import pytest

from headrace.engine.functions.services import running_as
from tests.data.places import Blobs, Disk
from tests.support.databases import new_step


@pytest.fixture(autouse=True)
def step():
    with running_as(step := new_step()):
        yield step


@pytest.fixture
def disk(project):
    """The container `data` in the local default storage."""
    return Disk(project / ".headrace" / "storage")


@pytest.fixture
def blobs(azurite):
    """A container of its own on Azurite, as the connection `blobs`."""
    os.environ["BLOBS"] = azurite.connection_string
    return Blobs(azurite.blobs().create_container(uuid.uuid4().hex))


@pytest.fixture(params=["disk", "blobs"])
def place(request):
    return request.getfixturevalue(request.param)
