import pytest

from headrace.runs import listing
from headrace.state import records, state
from tests.support.processes import wait_until


def ids(page):
    return [run["runId"] for run in page["runs"]]


def test_lists_runs_newest_first_by_any_filter(either_store, host, work, api):
    work.broken.add("bad")
    good, bad = host.run("say"), host.run("say", {"text": "bad"})
    parent = host.run("nightly")
    first, second, third, child = (
        good["runId"],
        bad["runId"],
        parent["runId"],
        parent["steps"][1]["childRunId"],
    )

    def found(**query):
        return ids(api("GET runs", params=query))

    assert found() == [child, third, second, first]
    assert found(pipeline="SAY") == [second, first]
    assert found(status="failed") == [second]
    assert found(status="Failed,Succeeded", trigger="Manual") == [third, second, first]
    assert found(trigger="nightly") == [child]
    assert found(since=good["endTime"], until=parent["createdTime"]) == [second]
    assert found(since="0001-01-01", until="9999-12-31T00:00:00 01:00") == found()
    assert found(pipeline="gone") == []

    page = api("GET runs?limit=3")
    last = api("GET runs", params={"limit": 3, "start": page["next"]})
    assert (ids(page), ids(last), last["next"]) == ([child, third, second], [first], None)


def test_lists_a_terminated_run_as_cancelled(either_store, host, api):
    run_id = host.start("waits")
    wait_until(lambda: ids(api("GET runs?status=InProgress")))
    host.client.terminate_orchestration(run_id)
    host.service.wait(run_id, 10)
    assert ids(api("GET runs?status=InProgress")) == []
    assert ids(api("GET runs?status=Cancelled")) == [run_id]


def test_lists_a_run_that_was_asked_to_cancel_as_canceling(host, api, monkeypatch):
    monkeypatch.setattr("headrace.runs.control._signal_cancel", lambda *_: None)
    run_id, other = host.start("waits"), host.start("waits")
    wait_until(lambda: len(ids(api("GET runs?status=InProgress"))) == 2)
    api(f"POST runs/{run_id}/cancel", 202)
    assert [run["status"] for run in api("GET runs")["runs"]] == ["InProgress", "Canceling"]
    assert ids(api("GET runs?status=Canceling")) == [run_id]
    assert ids(api("GET runs?status=InProgress")) == [other]


def test_leaves_out_a_run_whose_start_was_given_up(host, api):
    run = records.load_run(host.run("say")["runId"])
    run.summary.id, run.summary.status, run.summary.created = "never-recorded", "Queued", 1000
    state().put(records.INDEX, [records.run_entries(run)[1]])
    assert len(ids(api("GET runs"))) == 1
    api("POST purge", json={"olderThanDays": 0})
    assert list(state().scan(records.INDEX)) == []


def test_a_rare_filter_gives_short_pages_that_lead_to_the_run(host, work, api, monkeypatch):
    monkeypatch.setattr(listing, "_MOST_EXAMINED", 2)
    work.broken.add("hello")
    failed = host.run("say")["runId"]
    rerun = api(f"POST runs/{failed}/rerun", 202)["runId"]
    host.run("say"), host.run("say")
    page = api("GET runs", params={"rerunOf": failed, "limit": 1})
    assert ids(page) == []
    assert ids(api("GET runs", params={"rerunOf": failed, "start": page["next"]})) == [rerun]


def test_cancels_once(either_store, host, api):
    run_id = host.start("waits")
    assert api(f"POST runs/{run_id}/cancel", 202) == {"runId": run_id, "pipeline": "waits"}
    assert host.wait(run_id)["status"] == "Cancelled"
    assert api(f"POST runs/{run_id}/cancel", 409)["error"]["code"] == "RunFinished"


def test_reruns_from_the_failure_from_a_step_or_afresh(either_store, host, work, api):
    work.broken.add(1)
    failed = host.run("nightly")["runId"]
    work.broken.clear()

    def rerun(run_id, **body):
        work.calls.clear()
        run = host.wait(api(f"POST runs/{run_id}/rerun", 202, json=body)["runId"])
        assert (run["status"], run["rerunOf"]) == ("Succeeded", run_id)
        return run["runId"], set(work.calls)

    repaired, calls = rerun(failed)
    assert calls == {1, "published"}
    repaired, calls = rerun(repaired, fromStep="publish")
    assert calls == {"published"}
    repaired, calls = rerun(repaired, reuse=False)
    assert calls == {0, 1, 2, "published"}
    assert api(f"POST runs/{repaired}/rerun", 409)["error"]["code"] == "RunSucceeded"


def test_describes_pipelines_without_secret_defaults(api):
    found = {each["name"]: each for each in api("GET pipelines")["pipelines"]}
    parameters = {each["name"]: each for each in found["typed"]["parameters"]}
    assert found["say"]["description"] == "Say something."
    assert parameters["day"] == {
        "name": "day",
        "type": "date",
        "schema": {"type": "string", "format": "date"},
        "required": True,
        "secret": False,
    }
    assert parameters["region"]["default"] == "north"
    assert "default" not in parameters["password"]


def test_bad_requests_name_the_cause(host, api):
    run_id = host.run("say")["runId"]
    for line, body, status, words in [
        ("GET runs?status=Faild", None, 400, "Did you mean 'Failed'"),
        ("GET runs?pipline=say", None, 400, "Did you mean 'pipeline'"),
        ("GET runs?since=yesterday", None, 400, "'since' must be a time"),
        ("GET runs?limit=0", None, 400, "from 1 to 1000"),
        ("GET runs?start=x", None, 400, "earlier page"),
        ("POST purge", {}, 400, "olderThanDays"),
        ("POST purge", {"olderThanDays": -1}, 400, "olderThanDays"),
        ("POST purge", {"olderThanDays": 0, "dry_run": True}, 400, "dryRun"),
        (f"POST runs/{run_id}/rerun", {"fromStep": "ech"}, 404, "Did you mean 'echo'"),
        (f"POST runs/{run_id}/rerun", {"fromStep": 1}, 400, "fromStep"),
        ("POST runs/nothing/cancel", None, 404, "There is no run"),
    ]:
        assert words in api(line, status, json=body)["error"]["message"], line
    assert ids(api("GET runs")) == [run_id]


@pytest.mark.parametrize("settings", [{"HEADRACE_KEY": "k" * 16, "HEADRACE_ADMIN_KEY": "a" * 16}])
def test_purging_takes_the_admin_key(host, api):
    host.run("say")
    body = {"olderThanDays": 0}
    api("POST purge", 401, json=body, headers={"x-functions-key": "k" * 16})
    answer = api("POST purge", json=body, headers={"x-functions-key": "a" * 16})
    assert answer == {"runs": 1, "kept": 0, "complete": True}
