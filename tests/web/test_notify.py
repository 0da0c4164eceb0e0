import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from activities.notify import notify as notify_activity
from headrace.core.errors import Fail, Transient
from headrace.engine.functions.services import running_as
from notifications import connections
from notifications.channels import slack, teams
from notifications.message import Sent
from notifications.rendering import fit
from tests.support.receiver import Reply

pytestmark = pytest.mark.usefixtures("step")
notify = notify_activity.function
AWKWARD = 'a "b" \\ <!channel> <b>&</b> [x](http://127.0.0.1) *y* $link\nЖ'


def outbox(project):
    return [json.loads(path.read_bytes()) for path in (project / ".headrace" / "outbox").iterdir()]


def write_template(project, name, text, encoding="utf-8"):
    (project / "templates").mkdir(exist_ok=True)
    (project / "templates" / name).write_text(text, encoding)


@pytest.mark.parametrize(
    ("template", "body"),
    [
        ("default", {"emailAddress": "ana@example.com", "subject": "Done", "messageBody": AWKWARD}),
        (
            "status",
            {
                "message": AWKWARD,
                "dataFactoryName": "sales",
                "pipelineName": "nightly",
                "receiver": "ana@example.com",
            },
        ),
    ],
)
def test_the_outbox_holds_the_very_body_that_a_logic_app_gets(receiver, project, step, template, body):
    assert notify("ana@example.com", "Done", AWKWARD, template=template) == Sent("outbox")
    os.environ["NOTIFY"] = receiver.url
    receiver.answer = lambda _: Reply(202, b"", {"Location": "/runs/1"})
    assert notify("ana@example.com", "Done", AWKWARD, template=template) == Sent("logicapp")
    [kept], [sent] = outbox(project), receiver.requests
    assert sent.json == kept["body"] == body
    assert (kept["version"], kept["runId"], kept["subject"]) == (1, "run-1", "Done")
    assert sent.headers["Idempotency-Key"] == step.key


def test_the_outbox_keeps_one_file_for_each_key(project, step):
    notify("a", "first", "m")
    notify("a", "delivered again", "m")
    with running_as(replace(step, key="f" * 32)):
        notify("a", "second", "bad \udcff byte")
    assert sorted(kept["subject"] for kept in outbox(project)) == ["first", "second"]


def test_a_named_connection_falls_back_to_notify(receiver):
    os.environ.update(notify=f"{receiver.url}/any", NOTIFY_FAILURE=f"{receiver.url}/failure")
    for connection in ("notify_failure", "notify_success"):
        notify("a", "s", "m", connection=connection)
    assert [sent.path for sent in receiver.requests] == ["/failure", "/any"]


def test_on_azure_there_is_no_outbox_to_fall_back_on(receiver):
    os.environ["WEBSITE_SITE_NAME"] = "app"
    with pytest.raises(Fail, match="'notify_failure' is not set"):
        notify("a", "s", "m", connection="notify_failure")
    os.environ["NOTIFY"] = receiver.url
    with pytest.raises(Fail, match="'finance' is not set"):
        notify("a", "s", "m", connection="finance")


@pytest.mark.parametrize(
    ("value", "channel"),
    [
        ("https://prod-1.westeurope.logic.azure.com:443/workflows/1?sig=x", "logicapp"),
        (" https://hooks.slack.com/services/T/B/x ", "slack"),
        ("Teams+https://x.environment.api.powerplatform.com/flow", "teams"),
        ("logicapp+https://x.environment.api.powerplatform.com/flow", "logicapp"),
        ("smtps://mail.invalid", "smtp"),
        ("file:sent", "outbox"),
    ],
)
def test_the_value_decides_the_channel(value, channel):
    os.environ["NOTIFY"] = value
    assert connections.resolve("notify").channel == channel


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("notify", "mail.invalid/hidden", "names no channel"),
        ("notify", "https://x.environment.api.powerplatform.com/hidden", "Put teams+ before it"),
        ("https://hook.invalid/hidden", "", "name of an app setting"),
    ],
)
def test_an_unclear_connection_is_refused_without_showing_it(name, value, words):
    os.environ["NOTIFY"] = value
    with pytest.raises(Fail, match=re.escape(words)) as raised:
        connections.resolve(name)
    assert "hidden" not in raised.value.message


def test_a_refusal_names_the_setting_and_not_the_address(receiver):
    os.environ["NOTIFY"] = f"slack+{receiver.url}/services/T0/hidden"
    receiver.answer = lambda sent: Reply(404, f"no_service {sent.path}".encode())
    with pytest.raises(Fail, match=r"setting 'notify'.*404.*no_service") as raised:
        notify("a", "s", "m")
    assert "hidden" not in raised.value.message


def test_a_connection_can_choose_its_own_body_and_sign_in(receiver, project, entra):
    write_template(
        project,
        "Ticket.json",
        '{"to": ["$receiver"], "n": 2, "text": "$$5 ${table}s: $message_html"}',
        "utf-8-sig",
    )
    os.environ.update(notify=receiver.url, notify__body="ticket", notify__resource="api://tickets")
    notify("ana", "s", '"<b>"\n$table', template="status", values={"table": "order"})
    [sent] = receiver.requests
    assert sent.json == {"to": ["ana"], "n": 2, "text": "$5 orders: &quot;&lt;b&gt;&quot;<br>\n$table"}
    assert sent.headers["Authorization"] == "Bearer entra-token-1"


def test_a_projects_template_replaces_the_shipped_one(project):
    write_template(project, "default.json", '{"see": "$link"}')
    os.environ["HEADRACE_URL"] = "https://etl.example.com/"
    notify("a", "s", "m")
    assert outbox(project)[0]["body"] == {"see": "https://etl.example.com/api/monitor#/runs/run-1"}


@pytest.mark.parametrize(
    ("name", "text", "encoding", "words"),
    [
        ("mien", "{}", "utf-8", "no notification template 'mien'.*Did you mean 'mine'"),
        ("../mine", "{}", "utf-8", "no notification template"),
        ("mine", '{"a": $message}', "utf-8", "templates/mine.json is not valid JSON.*line 1"),
        ("mine", '{"a": "$mesage"}', "utf-8", r"uses \$mesage.*Did you mean 'message'"),
        ("mine", "{}", "utf-16", "Save it as UTF-8"),
    ],
)
def test_a_faulty_template_is_named(project, name, text, encoding, words):
    write_template(project, "mine.json", text, encoding)
    with pytest.raises(Fail, match=words):
        notify("a", "s", "m", template=name)


def test_a_teams_card_carries_text_where_markdown_is_not_read(receiver):
    os.environ["NOTIFY"] = f"teams+{receiver.url}"
    assert notify("ops", "Failed {{DATE(1)}}", AWKWARD) == Sent("teams")
    body = receiver.requests[0].json
    [attachment] = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    title, text, _ = (block["inlines"][0] for block in attachment["content"]["body"])
    assert (text["type"], text["text"], title["text"]) == ("TextRun", AWKWARD, "Failed {\u200b{DATE(1)}}")
    assert attachment["content"]["actions"][0]["url"] == "http://localhost:7071/api/monitor#/runs/run-1"


def test_a_users_teams_card_has_its_values_escaped_and_its_own_markdown_kept(receiver, project):
    card = [
        {"type": "TextBlock", "text": "**$subject**"},
        {"facts": [{"title": "File", "value": "$message"}]},
    ]
    write_template(project, "default.teams.json", json.dumps(card))
    os.environ["NOTIFY"] = f"teams+{receiver.url}"
    notify("ops", "[a](b)", "my_file_1.csv")
    heading, facts = receiver.requests[0].json
    assert (heading["text"], facts["facts"][0]["value"]) == (r"**\[a\](b)**", r"my\_file\_1.csv")


def test_slack_gets_no_mention_or_link_from_a_message(receiver):
    os.environ["NOTIFY"] = f"slack+{receiver.url}"
    receiver.answer = lambda _: Reply(200, b"ok")
    assert notify("<@U1>", "<!here>", AWKWARD) == Sent("slack")
    [sent] = receiver.requests
    assert re.findall(r"<.*?>", sent.body.decode()) == [
        "<http://localhost:7071/api/monitor#/runs/run-1|Open the run>"
    ]
    section = sent.json["blocks"][1]["text"]
    assert section["type"] == "plain_text"
    assert section["text"].startswith('a "b" \\ &lt;!channel&gt; &lt;b&gt;&amp;&lt;/b&gt;')


def test_oversize_messages_are_shortened_visibly(receiver):
    for channel in ("teams", "slack", "logicapp"):
        os.environ["NOTIFY"] = f"{channel}+{receiver.url}/{channel}"
        assert notify("ops", "S" * 400, "Ж&" * 150_000).shortened
    card, blocks, plain = receiver.requests
    assert 8000 < len(card.body) <= 28_000
    assert len(plain.body) <= 1_000_000
    header, section = (block["text"]["text"] for block in blocks.json["blocks"][:2])
    assert (len(header), 2990 < len(section) <= 3000) == (150, True)
    assert re.fullmatch(r"(Ж|&amp;)+… \[[\d,]+ characters cut\]", section)
    assert all(b"characters cut]" in sent.body for sent in receiver.requests)


@given(st.text(max_size=300), st.integers(40, 400))
def test_fitting_keeps_the_beginning_and_counts_the_rest(text, room):
    result, shortened = fit(lambda values: values["m"], {"m": text}, lambda it: len(it.encode()) <= room)
    assert len(result.encode()) <= room
    assert shortened == (len(text.encode()) > room) == (result != text)
    if shortened:
        kept, cut = re.fullmatch(r"(.*)… \[(\d+) characters cut\]", result, re.DOTALL).groups()
        assert text.startswith(kept)
        assert len(kept) + int(cut) == len(text)


def test_a_fan_out_keeps_to_the_channels_rate(receiver, step, monkeypatch):
    assert (slack.INTERVAL, teams.INTERVAL) == (1, 0.25)
    monkeypatch.setattr(slack, "INTERVAL", 0.05)
    os.environ["NOTIFY"] = f"slack+{receiver.url}/paced"

    def send(number):
        with running_as(step):
            notify("ops", "s", number)

    began = time.monotonic()
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(send, range(5)))
    assert time.monotonic() - began >= 0.2
    assert len(receiver.requests) == 5


def test_retry_after_holds_back_every_message_to_that_address(receiver):
    os.environ["NOTIFY"] = f"{receiver.url}/throttled"
    times = []
    replies = [Reply(429, b"", {"Retry-After": "0.2"}), Reply(429, b"", {"Retry-After": "600"})]
    receiver.answer = lambda _: times.append(time.monotonic()) or replies.pop(0)
    waits = []
    for _ in range(3):
        with pytest.raises(Transient) as raised:
            notify("ops", "s", "m")
        waits.append(raised.value.retry_after)
    assert waits == [0.2, 600, pytest.approx(600, abs=5)]
    assert [later - earlier >= 0.2 for earlier, later in pairwise(times)] == [True]
