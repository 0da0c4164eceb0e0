import gzip
import os
import socket
import threading
import time
import traceback
from base64 import b64encode
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from headrace.core.errors import Fail, Transient
from headrace.engine.values.rows import Rows
from headrace.http.app_settings import Setting
from headrace.http.auth import Basic, Bearer, ManagedIdentity, ServicePrincipal
from headrace.http.client import send
from headrace.http.failures import retry_after
from headrace.http.prepare import prepare
from headrace.http.request import Request
from tests.support.receiver import Reply


def failure_of(request, **options):
    with pytest.raises(Fail) as raised:
        send(request, **options)
    return raised.value


@contextmanager
def raw_server(serve):
    """Accepts one connection and hands it to `serve`, for answers that no proper server gives."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def run():
            with suppress(OSError), listener.accept()[0] as connection:
                serve(connection)

        threading.Thread(target=run, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_settings_stand_in_for_the_url_the_query_headers_and_body(receiver):
    os.environ.update(API=f"{receiver.url}/v1/?tenant=a%2Fb", KEY="k&y=1 é")
    key = Setting("KEY")
    send(
        Request(
            Setting("API"),
            method="post",
            path="/orders/7?full=1",
            query={"key": key, "$top": 5},
            headers={"X-Key": key},
            body={"nested": [{"key": key}]},
        )
    )
    [sent] = receiver.requests
    assert sent.path == "/v1/orders/7?tenant=a%2Fb&full=1&key=k%26y%3D1%20%C3%A9&$top=5"
    assert sent.headers["X-Key"].encode("latin-1").decode() == "k&y=1 é"
    assert sent.json == {"nested": [{"key": "k&y=1 é"}]}


@pytest.mark.parametrize(
    ("body", "given_type", "content", "content_type"),
    [
        ("é", None, "é".encode(), "text/plain; charset=utf-8"),
        (b"\xff", None, b"\xff", "application/octet-stream"),
        ("<a/>", "text/xml", b"<a/>", "text/xml"),
        ({"a": "b c"}, "application/x-www-form-urlencoded", b"a=b+c", "application/x-www-form-urlencoded"),
        (
            Rows([{"n": Decimal("1.10"), "id": 2**70, "on": date(2026, 1, 2)}]),
            None,
            b'[{"n":1.10,"id":1180591620717411303424,"on":"2026-01-02"}]',
            "application/json",
        ),
    ],
)
def test_bodies(receiver, body, given_type, content, content_type):
    headers = {"content-type": given_type} if given_type else None
    send(Request(receiver.url, method="PUT", body=body, headers=headers))
    [sent] = receiver.requests
    assert (sent.body, sent.headers["Content-Type"]) == (content, content_type)


@pytest.mark.parametrize(
    ("content", "content_type", "parsed"),
    [
        (b'\xef\xbb\xbf{"a": 1}', "application/json", {"a": 1}),
        (b"12", "application/problem+json", 12),
        (b'{"a": 1}', "text/plain", {"a": 1}),
        (b"12", "text/plain", "12"),
        (b"{oops", "application/json", "{oops"),
        (b"\xe9", "text/plain; charset=latin-1", "é"),
        (b"\xe9", "text/plain", b"\xe9"),
        (b"PK", "application/zip", b"PK"),
        (b"", "application/json", None),
    ],
)
def test_answers_are_parsed_by_their_type(receiver, content, content_type, parsed):
    receiver.answer = lambda _: Reply(200, content, {"Content-Type": content_type})
    assert send(Request(receiver.url)).parsed() == parsed


def test_each_kind_of_auth(receiver, entra):
    os.environ["SECRET"] = "pässword"
    secret = Setting("SECRET")
    for auth in (
        Basic("ana", secret),
        Bearer("a-given-token"),
        ManagedIdentity("https://management.azure.com/"),
        ServicePrincipal("api://orders", "tenant", "client", secret),
    ):
        send(Request(receiver.url, auth=auth))
    assert [sent.headers["Authorization"] for sent in receiver.requests] == [
        "Basic " + b64encode("ana:pässword".encode()).decode(),
        "Bearer a-given-token",
        "Bearer entra-token-1",
        "Bearer entra-token-2",
    ]
    assert entra.scopes == ["https://management.azure.com//.default", "api://orders/.default"]


def test_only_unsafe_methods_carry_the_steps_key(receiver, step):
    for method in ("GET", "POST", "DELETE"):
        send(Request(receiver.url, method=method))
    send(Request(receiver.url, method="POST", headers={"idempotency-key": "mine"}))
    assert [sent.headers["Idempotency-Key"] for sent in receiver.requests] == [
        None,
        step.key,
        step.key,
        "mine",
    ]


@pytest.mark.parametrize(
    ("method", "status", "transient"),
    [
        ("GET", 400, False),
        ("GET", 404, False),
        ("GET", 304, False),
        ("GET", 501, False),
        ("GET", 504, True),
        ("POST", 429, True),
        ("POST", 503, True),
        ("POST", 504, False),
    ],
)
def test_statuses_are_transient_or_permanent(receiver, method, status, transient):
    receiver.answer = lambda _: Reply(status, b"", {"Retry-After": "7"})
    failure = failure_of(Request(f"{receiver.url}/a", method=method))
    assert failure.code == str(status)
    assert f"{method} {receiver.url}/a answered {status}" in failure.message
    assert getattr(failure, "retry_after", None) == (7 if transient else None)


def test_retry_after_is_seconds_or_a_date():
    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=90), usegmt=True)
    assert retry_after({"retry-after": soon}) == pytest.approx(90, abs=5)
    values = ("1.5", "Wed, 21 Oct 2015 07:28:00 GMT", "99999999", "soon", "-1", "nan", "")
    assert [retry_after({"retry-after": value}) for value in values] == [1.5, 0, 3600, None, None, None, None]


def test_a_slow_post_is_not_repeated_but_a_slow_get_is():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        get, post = (failure_of(Request(url, method=method, timeout=0.05)) for method in ("GET", "POST"))
    assert (type(get), get.code, type(post), post.code) == (Transient, "Timeout", Fail, "Timeout")
    assert "may have carried it out" in post.message


def test_an_answer_that_drips_still_times_out():
    def drip(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n")
        for _ in range(500):
            connection.sendall(b"x")
            time.sleep(0.01)

    with raw_server(drip) as url:
        assert failure_of(Request(url, timeout=0.1)).code == "Timeout"


def test_an_answer_that_stops_short_is_a_transient_failure():
    def stop_short(connection):
        connection.recv(9999)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\nhalf")

    with raw_server(stop_short) as url:
        assert isinstance(failure_of(Request(url)), Transient)


def test_one_connection_serves_many_calls_and_keeps_no_cookie():
    heard = []

    def keep_alive(connection):
        for _ in range(3):
            heard.append(connection.recv(9999))
            connection.sendall(b"HTTP/1.1 200 OK\r\nSet-Cookie: id=1\r\nContent-Length: 2\r\n\r\nok")

    with raw_server(keep_alive) as url:
        assert [send(Request(url, timeout=2)).content for _ in range(3)] == [b"ok"] * 3
    assert b"cookie" not in b"".join(heard).lower()


def test_the_size_limit_counts_unpacked_bytes(receiver):
    receiver.answer = lambda _: Reply(200, gzip.compress(bytes(2**23)), {"Content-Encoding": "gzip"})
    assert len(send(Request(receiver.url), limit=2**23).content) == 2**23
    assert "larger than 1 MiB" in failure_of(Request(receiver.url), limit=2**20).message


def test_credentials_follow_a_redirect_only_within_their_origin(receiver, other):
    os.environ["KEY"] = "query-secret"
    receiver.answer = lambda sent: Reply(
        302, b"", {"Location": f"{other.url}/c" if "/b" in sent.path else "b"}
    )
    send(
        Request(
            f"{receiver.url}/a", query={"k": Setting("KEY")}, headers={"X-Own": "1"}, auth=Bearer("t0ken!")
        )
    )
    home, away = receiver.requests[1], other.requests[0]
    assert (home.path, home.headers["X-Own"]) == ("/b?k=query-secret", "1")
    assert home.headers["Authorization"] == "Bearer t0ken!"
    assert (away.path, away.headers["X-Own"], away.headers["Authorization"]) == ("/c", None, None)


def test_a_redirect_never_loses_a_body_or_hands_it_to_another_origin(receiver, other):
    def post(status, location):
        receiver.answer = lambda sent: (
            Reply(status, b"", {"Location": location}) if sent.path == "/" else Reply()
        )
        send(Request(receiver.url, method="POST", body="data"))
        return receiver.requests[-1].method, receiver.requests[-1].body

    assert post(307, "/moved") == ("POST", b"data")
    assert post(303, "/result") == ("GET", b"")
    with pytest.raises(Fail, match="would lose what was sent"):
        post(302, "/sign-in")
    with pytest.raises(Fail, match="another server"):
        post(308, other.url)
    assert other.requests == []


@pytest.mark.parametrize(
    ("location", "code"),
    [("/again", "TooManyRedirects"), ("file:///data.txt", "BadRequest"), ("http://[", "BadResponse")],
)
def test_redirects_that_lead_nowhere(receiver, location, code):
    receiver.answer = lambda _: Reply(302, b"", {"Location": location})
    assert failure_of(Request(receiver.url)).code == code


def test_certificates_are_verified_and_encryption_is_never_dropped(secure, other, tls):
    os.environ.pop("REQUESTS_CA_BUNDLE", None)
    failure = failure_of(Request(secure.url))
    assert (type(failure), failure.code) == (Fail, "UntrustedCertificate")
    with pytest.warns(match="Unverified"):
        assert send(Request(secure.url, verify_tls=False)).status == 202
    assert failure_of(Request(secure.url)).code == "UntrustedCertificate"
    os.environ["REQUESTS_CA_BUNDLE"] = tls[1]
    assert send(Request(secure.url)).status == 202
    secure.answer = lambda _: Reply(302, b"", {"Location": other.url})
    assert "not encrypted" in failure_of(Request(secure.url)).message


def test_errors_hold_no_key_even_when_the_server_quotes_it(receiver):
    receiver.answer = lambda sent: Reply(
        404, f"No route {sent.path} for {sent.headers['X-Api-Key']}".encode()
    )
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for base in (receiver.url, f"http://127.0.0.1:{unheard.getsockname()[1]}"):
            os.environ["HOOK"] = f"{base}/services/hidden-path"
            for url in (f"{base}/a?pass=hidden-query", Setting("HOOK"), base.replace("//", "//u:hidden-pw@")):
                failure = failure_of(Request(url, headers={"X-Api-Key": "hidden-" + "header"}))
                assert base in failure.message
                assert "hidden-" not in "".join(traceback.format_exception_only(failure))
                assert failure.__cause__ is None
                assert failure.__context__ is None or failure.__suppress_context__


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"headers": {"X": "a\r\nInjected: 1"}}, "line break"),
        ({"headers": {"X: 1\r\nY": "a"}}, "line break"),
        ({"auth": Bearer("abc\ndef")}, "line break"),
        ({"method": "GET / HTTP/1.1"}, "not an HTTP method"),
        ({"body": {}}, 'method="POST"'),
        ({"method": "POST", "body": object()}, "cannot be sent as JSON"),
        ({"path": "a/%2e%2e/admin"}, "climbs out"),
        ({"timeout": 0}, "more than 0"),
        ({"timeout": "60"}, "is a number"),
        ({"auth": ("user", "password")}, "auth is Basic"),
        ({"headers": {"X": Setting("ABSENT")}}, "'ABSENT' is not set"),
    ],
)
def test_bad_requests_are_refused_before_they_are_sent(receiver, options, words):
    assert words in failure_of(Request(receiver.url, **options)).message
    assert receiver.requests == []


@pytest.mark.parametrize("url", ["", "host/a", "ftp://127.0.0.1/a", "http://", "http://127.0.0.1:port", None])
def test_what_is_not_a_web_address(url):
    with pytest.raises(Fail, match="not a web address"):
        prepare(Request(url))


# These only prepare their calls, so no name is looked up even if a guard breaks.
def test_offline_allows_only_this_machine():
    os.environ["HEADRACE_OFFLINE"] = "1"
    for host in ("127.0.0.1", "localhost", "[::1]"):
        assert prepare(Request(f"http://{host}:9/")).url == f"http://{host}:9/"
    for url in ("https://api.invalid", "http://localhost@api.invalid", "http://api.invalid\\@localhost"):
        for request, link in ((Request(url), None), (Request("http://localhost"), url)):
            with pytest.raises(Fail, match=r"api\.invalid would leave this machine"):
                prepare(request, link)


def test_an_azure_token_is_never_sent_unencrypted(entra):
    with pytest.raises(Fail, match="only encrypted"):
        prepare(Request("http://api.invalid", auth=ManagedIdentity("api://orders")))


@given(st.text(), st.text(min_size=1))
@example("a&b=c#d+e%20", "x y")
def test_query_values_stay_text(value, name):
    url = prepare(Request("http://localhost/a", query={name: value})).prepared.url
    assert parse_qs(urlsplit(url).query, keep_blank_values=True) == {name: [value]}
