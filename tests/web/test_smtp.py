import asyncio
import email
import email.policy
import os
import threading
from contextlib import suppress

import pytest
from aiosmtpd.smtp import SMTP, AuthResult
from hypothesis import example, given
from hypothesis import strategies as st

from activities.notify import notify as notify_activity
from headrace.core.current_step import Step
from headrace.core.errors import Fail, Transient
from notifications.channels import smtp
from notifications.channels.mail import compose
from notifications.connections import Connection
from notifications.message import Message, Sent

pytestmark = [pytest.mark.usefixtures("step"), pytest.mark.filterwarnings("ignore:Session.login_data")]
notify = notify_activity.function
PASSWORD = "p@ss/w#rd"
STEP = Step("notify", "0" * 32, "run-1", "nightly", "sales", "group-1")


def parsed(content):
    return email.message_from_bytes(content, policy=email.policy.default)


class MailServer:
    """Listens with STARTTLS, with implicit TLS and with neither. It refuses gone@ and later@."""

    def __init__(self, context):
        self.mail = []
        self.logins = []
        self.loop = asyncio.new_event_loop()
        self.servers = []
        self.starttls = self._listen(None, tls_context=context, require_starttls=True)
        self.implicit = self._listen(context, auth_require_tls=False)
        self.plain = self._listen(None, auth_require_tls=False)
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def _listen(self, context, **options):
        def protocol():
            return SMTP(self, hostname="test", authenticator=self._check, loop=self.loop, **options)

        server = self.loop.run_until_complete(self.loop.create_server(protocol, "127.0.0.1", 0, ssl=context))
        self.servers.append(server)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def _check(self, _server, _session, _envelope, _mechanism, login):
        self.logins.append(login.login.decode())
        return AuthResult(success=login.password.decode() == PASSWORD, handled=False)

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        refusal = {"gone": "550 No such user", "later": "451 Greylisted"}.get(address.partition("@")[0])
        if not refusal:
            envelope.rcpt_tos.append(address)
        return refusal or "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        self.mail.append(envelope)
        return "250 OK"

    def close(self):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        for server in self.servers:
            server.close()
        for task in asyncio.all_tasks(self.loop):
            task.cancel()
            with suppress(asyncio.CancelledError):
                self.loop.run_until_complete(task)
        self.loop.close()


@pytest.fixture
def server(tls):
    running = MailServer(tls[0])
    os.environ.update(
        NOTIFY=f"smtp://etl%40example.com@{running.starttls}", NOTIFY__PASSWORD=PASSWORD, NOTIFY__CA=tls[1]
    )
    yield running
    running.close()


def test_an_email_goes_out_signed_in_and_encrypted_as_text_and_html(server, step):
    sent = notify(
        "Ana Ж <ana@example.com>; ops@example.com;",
        "Copy\r\nBcc: x@example.com",
        "<script>é</script>\n.\nend",
    )
    [envelope] = server.mail
    assert (sent, server.logins, envelope.mail_from) == (Sent("smtp"), ["etl@example.com"], "etl@example.com")
    assert envelope.rcpt_tos == ["ana@example.com", "ops@example.com"]
    mail = parsed(envelope.content)
    assert (mail["Subject"], mail["Bcc"]) == ("Copy Bcc: x@example.com", None)
    assert step.key in mail["Message-ID"]
    assert mail.get_body("plain").get_content().splitlines()[:3] == ["<script>é</script>", ".", "end"]
    page = mail.get_body("html").get_content()
    assert "&lt;script&gt;é&lt;/script&gt;<br>" in page
    assert 'href="http://localhost:7071/api/monitor#/runs/run-1"' in page


def test_implicit_tls_and_a_plain_relay(server):
    os.environ["NOTIFY"] = f"smtps://etl@{server.implicit}?from=etl+a@example.com"
    notify("ana@example.com", "s", "m")
    os.environ["NOTIFY"] = f"smtp://{server.plain}?from=etl+b@example.com&tls=off"
    notify("ana@example.com", "s", "m")
    assert [envelope.mail_from for envelope in server.mail] == ["etl+a@example.com", "etl+b@example.com"]


@pytest.mark.parametrize(
    ("scheme", "port", "words"),
    [
        ("smtp", "starttls", "not trusted"),
        ("smtps", "implicit", "not trusted"),
        ("smtp", "plain", "no encryption"),
    ],
)
def test_nothing_is_sent_without_verified_tls(server, scheme, port, words):
    del os.environ["NOTIFY__CA"]
    os.environ["NOTIFY"] = f"{scheme}://etl%40example.com@{getattr(server, port)}"
    with pytest.raises(Fail, match=words) as raised:
        notify("ana@example.com", "s", "m")
    assert (type(raised.value), server.logins, server.mail) == (Fail, [], [])


def test_a_wrong_password_is_permanent_and_not_shown(server):
    os.environ["NOTIFY__PASSWORD"] = "hidden-password"
    with pytest.raises(Fail, match=r"535.*Check the user and the password") as raised:
        notify("ana@example.com", "s", "m")
    assert type(raised.value) is Fail
    assert "hidden" not in raised.value.message


@pytest.mark.parametrize(
    ("receiver", "kind", "delivered"),
    [
        ("gone@example.com", Fail, []),
        ("later@example.com", Transient, []),
        ("gone@example.com, ana@example.com", Fail, [["ana@example.com"]]),
    ],
)
def test_refused_receivers_are_named(server, receiver, kind, delivered):
    with pytest.raises(Fail, match=receiver.partition(",")[0]) as raised:
        notify(receiver, "s", "m")
    assert (type(raised.value), [envelope.rcpt_tos for envelope in server.mail]) == (kind, delivered)


@pytest.mark.parametrize(
    "receiver",
    [
        "",
        "ana",
        None,
        "a@example.com b@example.com",
        "a@example.com\r\nBcc: b@example.com",
        "a@",
        "a@b..c",
        "=?utf-8?q?=0A?= <a@b.c>",
    ],
)
def test_what_is_not_an_address(receiver):
    with pytest.raises(Fail, match="is not an email address"):
        compose(Message(receiver, "s", "m", STEP), "etl@example.com")


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("smtp://mail.invalid", "names no sender"),
        ("smtp://etl:hid/den@mail.invalid", "notify__password"),
        ("smtp://mail.invalid?form=a@example.com", "Did you mean 'from'"),
        ("smtp://mail.invalid?from=a@example.com&tls=no", "starttls, implicit or off"),
        ("smtp://etl:hidden@mail.invalid?tls=off", "password unencrypted"),
    ],
)
def test_a_faulty_setting_is_explained(address, words):
    with pytest.raises(Fail, match=words) as raised:
        smtp.parse(Connection("notify", "smtp", address))
    assert "hid" not in raised.value.message


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=190), st.text(max_size=200))
@example("=?utf-8?q?a=0D=0ABcc:_x@example.com?=", "m")
@example("long " * 38, "m")
def test_any_subject_stays_one_header(subject, text):
    mail = parsed(compose(Message("ana@example.com", subject, text, STEP), "etl@example.com")[0].as_bytes())
    assert mail["Subject"].strip() == " ".join(subject.split())
    assert mail["Bcc"] is None
    assert [part.get_content_type() for part in mail.iter_parts()] == ["text/plain", "text/html"]
