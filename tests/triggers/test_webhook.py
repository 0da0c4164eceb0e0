import logging

import pytest
import requests

from headrace.core import clock
from headrace.local.serving import serving
from headrace.runs import control
from headrace.state import state
from headrace.state.records import partition_of
from headrace.triggers import callbacks
from tests.support.hosts import WAYS, open_host, write_pipelines
from tests.support.processes import wait_until
from tests.support.receiver import Reply

PIPELINES = """
    from activities import webhook
    from headrace import Fail, Run, activity, for_each, pipeline
    from headrace.core.settings import flag

    @pipeline
    async def ask(run: Run, url: str, timeout: float = 600, report: bool = True):
        return await webhook(url, {"n": 1}, timeout=timeout, report_status=report)

    @activity
    def publish():
        if not flag("FIXED"):
            raise Fail("broken")

    @pipeline
    async def ask_and_publish(run: Run, url: str):
        answer = await webhook(url)
        await publish()
        return answer

    @pipeline
    async def ask_many(run: Run, url: str):
        async def one(n):
            return await webhook(url, {"n": n}) if n % 50 == 0 else None
        return [answer for answer in await for_each(range(201), one) if answer]
"""


@pytest.fixture
def host(project):
    write_pipelines(project, hooks=PIPELINES)
    with open_host(project, HEADRACE_KEY="a key that callers do not get") as host, serving(host, port=0):
        yield host


def address(receiver, index=0):
    wait_until(lambda: len(receiver.requests) > index)
    return receiver.requests[index].json["callBackUri"]


def answering(body):
    """Answers before the POST has returned, and so before the wait begins."""

    def answer(request):
        requests.post(request.json["callBackUri"], json=body or {"n": request.json["n"]}).raise_for_status()
        return Reply(202)

    return answer


def test_the_address_works_once_without_a_key_and_is_kept_nowhere(host, receiver, project, caplog):
    caplog.set_level(logging.DEBUG, "headrace")
    run_id = host.start("ask", {"url": receiver.url})
    uri = address(receiver)
    assert receiver.requests[0].json["n"] == 1
    assert requests.get(uri).status_code == 405
    assert requests.post(uri, data="{not json").status_code == 400
    for wrong in (uri[:-9], uri[:-9] + "A" * 9, uri.partition("?")[0], uri + "é"):
        assert requests.post(wrong).status_code == 404
    assert requests.post(uri, json={"rows": 3, "echo": uri}).status_code == 200
    assert requests.post(uri, json={"rows": 4}).status_code == 409
    run = host.wait(run_id, 20)
    assert run["output"]["rows"] == 3
    token = uri.partition("token=")[2]
    assert token not in str(run) + caplog.text
    assert not any(token.encode() in file.read_bytes() for file in project.glob(".headrace/hub.db*"))


@pytest.mark.parametrize("way", WAYS)
def test_an_answer_wakes_the_run(project, receiver, way):
    write_pipelines(project, hooks=PIPELINES)
    with open_host(project, way) as host:
        run_id = host.start("ask", {"url": receiver.url})
        (entry,) = wait_until(lambda: list(state().scan(partition_of(run_id), "callback:", "callback;")))
        callback = callbacks.Callback(run_id, entry.key.removeprefix("callback:"))
        wait_until(lambda: callback.stored.read().listener)
        callbacks.answer_callback(host.client, callback, {"Output": {"ok": True}})
        assert host.wait(run_id, 20)["output"] == {"ok": True}


def test_an_early_answer_can_report_failure(host, receiver):
    body = {"Output": {"a": 1}, "error": {"ErrorCode": "Denied", "Message": "No."}, "statusCode": "403"}
    receiver.answer = answering(body)
    run = host.run("ask", {"url": receiver.url}, 20)
    assert (run["error"]["code"], run["error"]["message"]) == ("Denied", "No.")
    assert run["steps"][0]["output"] == {"a": 1}
    assert host.run("ask", {"url": receiver.url, "report": False}, 20)["output"] == body


def test_each_step_of_a_sharded_loop_gets_its_own_answer(host, receiver):
    run_id = host.start("ask_many", {"url": receiver.url})
    for index in range(5):
        uri = address(receiver, index)
        requests.post(uri, json={"n": receiver.requests[index].json["n"]})
    assert host.wait(run_id, 20)["output"] == [{"n": n} for n in range(0, 201, 50)]


def test_a_retry_sends_the_same_address_and_a_rerun_after_a_timeout_a_new_one(host, receiver):
    replies = iter([Reply(503)])
    receiver.answer = lambda _: next(replies, Reply(202))
    host.dispatcher.skip_time = True
    try:
        run = host.run("ask", {"url": receiver.url, "timeout": 86_400}, 20)
        assert run["steps"][0]["status"] == "TimedOut"
        assert address(receiver, 0) == address(receiver, 1)
        assert requests.post(address(receiver)).status_code == 410
        receiver.answer = answering({"late": True})
        assert host.wait(control.rerun(host.client, run["runId"]), 20)["output"] == {"late": True}
    finally:
        clock.move_to(None)
    assert len({request.headers["Idempotency-Key"] for request in receiver.requests}) == 2


def test_a_rerun_reuses_the_answer(host, receiver, monkeypatch):
    receiver.answer = answering({"approved": True})
    failed = host.run("ask_and_publish", {"url": receiver.url}, 20)
    monkeypatch.setenv("FIXED", "1")
    assert host.wait(control.rerun(host.client, failed["runId"]), 20)["output"] == {"approved": True}
    assert len(receiver.requests) == 1


def test_a_cancelled_run_takes_no_answer(host, receiver):
    run_id = host.start("ask", {"url": receiver.url})
    uri = address(receiver)
    control.cancel_run(host.client, run_id)
    assert host.wait(run_id, 20)["status"] == "Cancelled"
    assert requests.post(uri).status_code == 410


def test_the_shipped_approval_outlasts_a_restart(project, receiver):
    draft = project / ".headrace/storage/drafts/a.txt"
    draft.parent.mkdir(parents=True)
    draft.write_text("abc")
    with open_host(project, approval_url=receiver.url) as host:
        run_id = host.start("approval", {"source": "drafts/a.txt", "sink": "public/a.txt"})
        path = address(receiver).partition("/api/")[2]
    with open_host(project, approval_url=receiver.url) as host, serving(host, port=0) as url:
        assert requests.post(f"{url}/api/{path}", json={"approved": True}).ok
        assert host.wait(run_id, 20)["output"] == 3
