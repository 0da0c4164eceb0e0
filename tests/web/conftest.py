import ssl
import time
import uuid

import pytest
import trustme
from azure.core.credentials import AccessToken

from headrace.core.current_step import Step
from headrace.engine.functions.services import running_as
from headrace.http.identity import use_credential
from tests.support.receiver import Receiver


@pytest.fixture
def step():
    """Runs the test as the inside of an activity."""
    current = Step("call", uuid.uuid4().hex, "run-1", "nightly", "sales", "group-1")
    with running_as(current):
        yield current


@pytest.fixture
def other():
    """A server at another origin than `receiver`."""
    with Receiver() as server:
        yield server


class FakeCredential:
    def __init__(self):
        self.scopes = []
        self.lifetime = 3600

    def get_token(self, *scopes, **_):
        self.scopes += scopes
        return AccessToken(f"entra-token-{len(self.scopes)}", int(time.time()) + self.lifetime)


@pytest.fixture
def entra():
    with use_credential(fake := FakeCredential()):
        yield fake


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A server context for 127.0.0.1, and the file of the private authority that vouches for it."""
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    file = tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(file)
    return context, str(file)


@pytest.fixture
def secure(tls):
    """A `receiver` that speaks HTTPS."""
    server = Receiver()
    server._server.socket = tls[0].wrap_socket(server._server.socket, server_side=True)
    server.url = server.url.replace("http:", "https:")
    with server:
        yield server
