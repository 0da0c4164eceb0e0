"""Starting and reading runs over HTTP, and who may."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from headrace.core.errors import Fail
from headrace.local.serving import serving
from headrace.local.web import WebApp
from headrace.state import records, state
from tests.support.hosts import open_host, write_pipelines

SOURCE = """
    from datetime import date
    from headrace import pipeline

    @pipeline
    async def nightly(run, day: date, tables: list[str], limit: int = 5):
        return [day.year, tables, limit]
"""
GOOD = {"day": "2024-02-29", "tables": ["a"]}


@pytest.fixture
def host(project):
    write_pipelines(project, nightly=SOURCE)
    with open_host(project) as host:
        yield host


@pytest.fixture
def api(host):
    with serving(host, port=0) as url:
        yield f"{url}/api"


def run_count():
    return len(list(state().scan(records.INDEX)))


def test_a_start_answers_with_our_own_address_only(host, api):
    started = requests.post(f"{api}/pipelines/NIGHTLY/runs?code=some-key", json=GOOD)
    run_id = started.json()["runId"]
    assert (started.status_code, started.headers["Location"]) == (202, f"{api}/runs/{run_id}")
    host.wait(run_id)
    shown = requests.get(started.headers["Location"])
    assert {"runId", "pipeline", "status", "output", "error", "steps"} <= shown.json().keys()
    assert shown.json()["output"] == [2024, ["a"], 5]
    assert "runtime/webhooks" not in started.text + shown.text


def test_bad_requests_are_explained_and_start_nothing(api):
    unknown = requests.post(f"{api}/pipelines/nigtly/runs", json=GOOD)
    assert (unknown.status_code, unknown.json()["error"]["nearest"]) == (404, ["nightly"])
    wrong = requests.post(f"{api}/pipelines/nightly/runs", json={"day": "today", "limt": 1})
    assert (wrong.status_code, set(wrong.json()["error"]["parameters"])) == (400, {"day", "limt", "tables"})
    for body in (b"{", b"[]", b"\xff", b"[" * 100_000):
        assert (
            requests.post(f"{api}/pipelines/nightly/runs", data=body).json()["error"]["code"] == "InvalidBody"
        )
    assert requests.get(f"{api}/runs/no'such%20run").status_code == 404
    assert requests.delete(f"{api}/pipelines/nightly/runs").status_code == 405
    assert run_count() == 0


def test_an_idempotency_key_gives_the_first_run(host, api):
    def start(body=GOOD):
        return requests.post(f"{api}/pipelines/nightly/runs", json=body, headers={"Idempotency-Key": "k/1"})

    with ThreadPoolExecutor(8) as pool:
        (run_id,) = {answer.json()["runId"] for answer in pool.map(lambda _: start(), range(16))}
    ended = host.wait(run_id)
    assert (start().json()["runId"], host.show(run_id), run_count()) == (run_id, ended, 1)
    assert start({**GOOD, "limit": 6}).status_code == 409


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example:80"},
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
    ],
)
def test_other_sites_are_refused(api, headers):
    assert requests.post(f"{api}/pipelines/nightly/runs", json=GOOD, headers=headers).status_code == 403
    assert run_count() == 0


def test_another_address_demands_a_key(host):
    with pytest.raises(Fail, match="Set HEADRACE_KEY"):
        WebApp(host.app, "0.0.0.0")
    os.environ["HEADRACE_KEY"] = key = "a-key-of-twenty-chars"
    with serving(host, port=0) as url:
        statuses = [
            requests.post(
                f"{url}/api/pipelines/nightly/runs", json=GOOD, headers={"x-functions-key": given}
            ).status_code
            for given in ("", "wrong", key)
        ]
    assert statuses == [401, 401, 202]
