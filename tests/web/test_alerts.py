import json

import pytest

from headrace.core import clock
from headrace.runs import control
from tests.support.hosts import WAYS, open_host, write_pipelines
from tests.support.processes import wait_until
from tests.support.receiver import Reply

PIPELINES = """
    from activities import notify
    from headrace import Fail, StepFailed, activity, for_each, pipeline, sleep

    @activity
    def load(number):
        raise Fail(f"file {number} is damaged", "BadFile")

    @pipeline(alert="ops@example.com")
    async def fan_out(run, count: int = 1):
        await for_each(range(count), load)

    @pipeline(alert="ops@example.com")
    async def recovers(run):
        try:
            await load(1)
        except StepFailed:
            return "handled"

    @pipeline(alert="ops@example.com")
    async def breaks_replay(run):
        await __import__("asyncio").sleep(0)

    @pipeline
    async def plain(run, number: int = 0):
        await load(number)

    @pipeline(alert="team@example.com")
    async def owned(run, number: int):
        await load(number)

    @pipeline
    async def parent_of_plain(run):
        await for_each(range(12), plain)

    @pipeline
    async def parent_of_owned(run):
        await for_each(range(12), owned)

    @pipeline
    async def starter(run):
        return await for_each(range(6), plain.start)

    @pipeline
    async def now_and_later(run):
        for number in range(2):
            await owned.start(number)
            await sleep(4000)

    @pipeline
    async def reports(run):
        try:
            await load(1)
        except StepFailed as failure:
            await notify("ops@example.com", "Load failed", failure.message)
            raise

    @pipeline
    async def reports_its_own_bug(run):
        try:
            {}["column"]
        except Exception as error:
            await notify("ops@example.com", "Load failed", str(error))
            raise
"""


@pytest.fixture(autouse=True)
def pipelines(project):
    write_pipelines(project, alerts=PIPELINES)


def outbox(project):
    return [json.loads(path.read_bytes()) for path in (project / ".headrace" / "outbox").glob("*.json")]


def heard(project):
    return sorted((message["pipeline"], message["receiver"]) for message in outbox(project))


def test_500_failures_send_one_message(project):
    with open_host(project, HEADRACE_URL="https://etl.example.com") as host:
        run = host.run("fan_out", {"count": 500})
    [message] = outbox(project)
    assert (message["receiver"], message["subject"]) == (
        "ops@example.com",
        "Pipeline fan_out failed in headrace",
    )
    text = message["body"]["messageBody"]
    assert f"https://etl.example.com/api/monitor#/runs/{run['runId']}\n" in text
    assert "Failed steps (500):\n- load [item 0]: file 0 is damaged\n" in text
    assert text.endswith("- and 490 more")


@pytest.mark.parametrize("way", WAYS)
def test_only_a_failed_run_with_an_alert_sends_one(project, way):
    with open_host(project, way) as host:
        assert host.run("recovers")["status"] == "Succeeded"
        assert [step["name"] for step in host.run("plain")["steps"]] == ["load"]
        assert host.run("fan_out")["steps"][-1]["output"] == {"channel": "outbox", "shortened": False}
    assert heard(project) == [("fan_out", "ops@example.com")]


@pytest.mark.parametrize(
    ("name", "for_the_app", "expected"),
    [
        ("parent_of_plain", "ops@example.com", [("parent_of_plain", "ops@example.com")]),
        ("parent_of_owned", "", [("owned", "team@example.com")]),
        ("parent_of_owned", "TEAM@example.com", [("parent_of_owned", "TEAM@example.com")]),
        (
            "parent_of_owned",
            "ops@example.com",
            [("owned", "team@example.com"), ("parent_of_owned", "ops@example.com")],
        ),
        ("fan_out", "boss@example.com; ops@example.com", [("fan_out", "ops@example.com; boss@example.com")]),
    ],
)
def test_each_receiver_hears_once_however_many_children_fail(project, name, for_the_app, expected):
    with open_host(project, HEADRACE_ALERT=for_the_app) as host:
        assert host.run(name)["status"] == "Failed"
    assert heard(project) == expected


def test_children_that_nobody_waits_for_send_one_message(project):
    with open_host(project, HEADRACE_ALERT="ops@example.com") as host:
        assert {host.wait(child)["status"] for child in host.run("starter")["output"]} == {"Failed"}
    assert heard(project) == [("plain", "ops@example.com")]
    assert "no further alert" in outbox(project)[0]["message"]


def test_a_long_lived_parent_is_alerted_again_after_an_hour(project):
    with open_host(project) as host:
        run_id = host.start("now_and_later")
        wait_until(lambda: outbox(project) and len(host.show(run_id)["steps"]) == 2)
        try:
            clock.move_to(clock.seconds() + 4001)
            wait_until(lambda: len(outbox(project)) == 2)
        finally:
            clock.move_to(None)


def test_a_rerun_that_fails_alerts_again(project):
    with open_host(project) as host:
        first = host.run("fan_out")["runId"]
        second = host.wait(control.rerun(host.client, first))["runId"]
    assert {message["runId"] for message in outbox(project)} == {first, second}


def test_a_failed_notification_never_hides_the_error(project, receiver):
    receiver.answer = lambda _: Reply(401)
    with open_host(project, notify=receiver.url, HEADRACE_ALERT="ops@example.com") as host:
        run = host.run("reports")
        assert host.run("reports_its_own_bug")["error"]["code"] == "KeyError"
    assert (run["error"]["code"], run["error"]["step"]) == ("BadFile", "load")
    assert run["error"]["message"].startswith("file 1 is damaged")
    assert [(step["name"], step["error"]["code"]) for step in run["steps"]] == [
        ("load", "BadFile"),
        ("notify", "401"),
        ("alert", "401"),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_a_run_that_breaks_replay_alerts_too(project, receiver, way):
    with open_host(project, way, notify=receiver.url) as host:
        host.run("breaks_replay")
    (sent,) = receiver.requests
    assert "ReplayBroken" in sent.json["messageBody"]
