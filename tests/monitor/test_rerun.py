"""The API's preview of a rerun, and its questions."""

import pytest


@pytest.fixture
def staged(host, work):
    """A failed run whose rerun has to ask."""
    work.broken.add("staged")
    run_id = host.run("staged")["runId"]
    work.broken.clear()
    return run_id


def reruns(api):
    return [run for run in api("GET runs")["runs"] if run["rerunOf"]]


def test_a_dry_run_says_what_would_run_again_and_starts_nothing(either_store, host, work, api):
    work.broken.add(1)
    failed = host.run("loop", {"count": 3})["runId"]
    work.calls.clear()

    def preview(**body):
        found = api(f"POST runs/{failed}/rerun", json={"dryRun": True, **body})
        return found, [step["item"] for step in found["steps"] if step["name"] == "echo"]

    found, items = preview()
    assert (found["rerunOf"], found["reused"], found["questions"], items) == (failed, 2, [], [1])
    assert preview(reuse=False)[0]["reused"] == 0
    assert preview(fromStep="Each item")[1] == [0, 1, 2]
    assert (reruns(api), work.calls) == ([], [])


def test_a_dry_run_is_refused_where_the_rerun_would_be(host, api):
    for run_id, code in ((host.run("say")["runId"], "RunSucceeded"), (host.start("waits"), "RunUnfinished")):
        assert api(f"POST runs/{run_id}/rerun", 409, json={"dryRun": True})["error"]["code"] == code


def test_a_refusal_has_the_previews_questions_and_a_choice_is_a_whole_request(host, api, staged):
    error = api(f"POST runs/{staged}/rerun", 409)["error"]
    assert error["code"] == "RerunNeedsChoice"
    assert error["questions"] == api(f"POST runs/{staged}/rerun", json={"dryRun": True})["questions"]
    assert reruns(api) == []

    choice = next(each for each in error["questions"][0]["choices"] if "keep" not in each["allow"])
    body = {name: choice[name] for name in ("fromStep", "reuse", "allow")}
    assert host.wait(api(f"POST runs/{choice['runId']}/rerun", 202, json=body)["runId"])["output"] == 2


def test_allow_answers_a_question_in_a_preview_and_in_a_rerun(host, api, staged):
    assert api(f"POST runs/{staged}/rerun", json={"allow": ["keep"], "dryRun": True})["questions"] == []
    assert host.wait(api(f"POST runs/{staged}/rerun", 202, json={"allow": ["keep"]})["runId"])["output"] == 0


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ({"allow": ["kep"]}, "repeat, keep, overwrite, repaired, not 'kep'"),
        ({"allow": "keep"}, "allow"),
        ({"allow": ["keep"], "dry_run": True}, "dryRun"),
        ({"allow": ["keep"], "dryRun": "yes"}, "dryRun"),
    ],
)
def test_a_slip_in_the_body_starts_nothing(api, staged, body, hint):
    assert hint in api(f"POST runs/{staged}/rerun", 400, json=body)["error"]["message"]
    assert reruns(api) == []
