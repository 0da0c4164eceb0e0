"""The test kit, used as a user's tests use it."""

import json
import os
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from activities import copy, lookup
from headrace import Fail, Run, Transient, pipeline, sleep
from headrace.core import clock
from headrace.engine.authoring.run import Trigger
from headrace.http import request
from headrace.testing import Failure, Kit


def test_a_pipeline_runs_on_throwaway_storage_and_sql(headrace):
    headrace.write("inbox/orders.csv", "id,item\n1,tea\n2,milk\n")
    run = headrace.run("load", {"table": "sales"})
    assert (run.status, run.output, run.error) == ("Succeeded", 2, None)
    assert [step.name for step in run.steps] == ["copy", "notify"]
    assert run.step("copy").output.rows_copied == 2
    assert run.step("copy").input["sink"].table == "sales"
    assert headrace.sql("select item from sales where id = :id", {"id": 2}) == [{"item": "milk"}]
    (message,) = run.messages
    assert (message.receiver, message.subject, message.message) == ("ops@example.com", "Loaded", "2 rows")
    assert message.body["emailAddress"] == "ops@example.com"


def test_each_run_has_its_own_messages_and_shares_the_data(headrace):
    failed = headrace.run("load")
    headrace.write("inbox/orders.csv", b"id\n1\n")
    runs = [failed, headrace.run("load"), headrace.run("load")]
    assert (failed.status, failed.error.step) == ("Failed", "copy")
    assert [[each.subject for each in run.messages] for run in runs] == [
        ["Load failed"],
        ["Loaded"],
        ["Loaded"],
    ]
    assert len(headrace.sql("select * from orders")) == 2


def test_a_step_is_replaced_by_a_value_or_a_function_and_its_own_name_wins(headrace):
    calls = []
    headrace.replace("price of milk", Decimal("0.99"))
    headrace.replace("price", lambda item, count: calls.append(item) or Decimal(3) * count)
    assert headrace.run("quote").output == [Decimal(6), Decimal("0.99")]
    assert calls == ["tea"]  # Once, though the pipeline was replayed.
    headrace.replace("price", 1)
    assert headrace.run("quote").output == [1, Decimal("0.99")]


def test_a_step_is_replaced_by_a_failure_with_its_retries(headrace):
    headrace.replace(copy, Fail("Disk full", code=507))
    run = headrace.run("load")
    assert run.error == Failure(code="507", message="Disk full", step="copy")
    assert (run.step("copy").attempts, run.messages[0].message) == (1, "Disk full")
    headrace.replace(copy, Transient("Busy", retry_after=3600))
    run = headrace.run("load")
    assert run.step("copy").attempts == 4
    assert run.end - run.start >= timedelta(hours=3)


def test_a_list_in_place_of_a_lookup_behaves_as_rows(headrace):
    headrace.replace(lookup, [{"name": "Ann"}, {"name": "Bo"}])
    steps = headrace.run("customers").steps
    assert [(step.item, step.output) for step in steps if step.name == "echo"] == [(0, "Ann"), (1, "Bo")]


def test_many_rows_can_be_read_after_the_run(headrace):
    headrace.sql(
        "create table customers as with recursive n(name) as "
        "(select 1 union all select name + 1 from n where name < 2500) select name from n"
    )
    assert headrace.run("customers").output[-1] == {"name": 2500}


def test_children_are_replaced_by_pipeline_or_by_step_name(headrace):
    headrace.replace("load", lambda table: f"into {table}")
    headrace.replace("Ask", [1])
    run = headrace.run("parent")
    assert run.output == ("into t", [1])
    assert (run.step("Ask").child.pipeline, run.messages) == ("quote", [])
    headrace.replace(sys.modules["pipelines.shop"].load, Fail("No", "Refused"))
    assert headrace.run("parent").output == ("load", "Refused")


def test_steps_inside_a_real_child_are_replaced_and_shown(headrace):
    headrace.write("inbox/orders.csv", "id\n1\n")
    headrace.replace("price", 5)
    run = headrace.run("parent")
    assert run.output == (1, [5, 5])
    assert run.step("load").child.messages == run.messages != []


@pytest.mark.parametrize(
    ("name", "pipeline", "expected"),
    [
        ("prise", "quote", "Did you mean 'price'.*The run failed: The real price list"),
        ("laod", "parent", "Did you mean 'load'"),
        ("sleep", "reminder", "type Wait"),
    ],
)
def test_a_replacement_that_matches_nothing_fails_the_test(headrace, name, pipeline, expected):
    headrace.replace(name, 1)
    with pytest.raises(AssertionError, match=expected):
        headrace.run(pipeline)


def test_a_replacement_can_be_optional_but_not_nonsense(headrace):
    headrace.replace("web", required=False)
    assert headrace.run("swallows").output == "Failed"
    with pytest.raises(TypeError, match="a name, an activity or a pipeline"):
        headrace.replace(copy.function)


def test_the_pipeline_cannot_swallow_a_mistake_in_the_test(headrace):
    def checking(item):
        assert item == "coffee"

    headrace.replace("price", checking)
    with pytest.raises(AssertionError, match="coffee"):
        headrace.run("swallows")
    headrace.replace("price", lambda: 1)
    with pytest.raises(AssertionError, match="must take the step's arguments"):
        headrace.run("swallows")
    headrace.replace("price", lambda item: item + 1)
    assert headrace.run("swallows").output == "TypeError"


def test_time_is_skipped_and_put_back(headrace):
    run = headrace.run("reminder", at=datetime(2020, 2, 25, 9, tzinfo=UTC), trigger=Trigger(name="Weekly"))
    assert (run.messages[0].message, run.output) == ("2020-03-03", "Weekly")
    assert clock.seconds() == pytest.approx(time.time(), abs=1)
    run = headrace.run("polls")
    assert (run.error.code, (run.end - run.start).days) == ("TimedOut", 1)
    with pytest.raises(AssertionError, match="24 steps are named 'echo'"):
        run.step("echo")
    with pytest.raises(AssertionError, match="Did you mean 'until'"):
        run.step("untill")


def test_runs_that_are_started_and_left_also_finish(headrace):
    run = headrace.run("starts_reminder")
    assert [message.subject for message in run.messages] == ["Started", "A week on"]
    assert run.step("reminder").child.status == "Succeeded"


def test_a_webhook_is_answered_or_left_to_time_out(headrace):
    headrace.answer("webhook", lambda request: {"approved": request["amount"] < 10})
    assert headrace.run("asks").output == {"approved": True}
    headrace.answer("Ask the boss", {"StatusCode": 403, "Error": {"ErrorCode": "No", "Message": "Too dear"}})
    assert headrace.run("asks").error == Failure(code="No", message="Too dear", step="Ask the boss")
    headrace.answer("Ask the boss", None)
    run = headrace.run("asks")
    assert (run.step("Ask the boss").status, round((run.end - run.start) / timedelta(days=1))) == (
        "TimedOut",
        3,
    )
    headrace.answer("Ask the bos", {})
    with pytest.raises(AssertionError, match="Did you mean 'Ask the boss'"):
        headrace.run("asks")


def test_a_run_that_hangs_names_its_step(headrace):
    headrace.replace("price", lambda item: threading.Event().wait(1))
    with pytest.raises(
        AssertionError, match=r"swallows has not ended after 0\.3 real seconds, and is in price"
    ):
        headrace.run("swallows", timeout=0.3)


@pytest.mark.parametrize("name", ["gambles", "hides_gamble"])
def test_non_determinism_fails_the_test(headrace, name):
    with pytest.raises(AssertionError, match=r"not deterministic.*pipelines/shop\.py:\d+"):
        headrace.run(name)


def test_what_replay_cannot_notice_is_a_warning(headrace):
    with pytest.warns(RuntimeWarning, match="use run.now"):
        headrace.run("dated")


def test_the_users_settings_and_state_are_never_used(headrace, project, receiver, monkeypatch):
    real = project / "real"
    settings = {"storage": f"file:{real}", "api": receiver.url}
    (project / "local.settings.json").write_text(json.dumps({"Values": settings}))
    monkeypatch.setenv("SQL", f"sqlite:///{project / 'real.db'}")
    monkeypatch.setenv("notify", receiver.url)
    before = dict(os.environ)
    headrace.write("inbox/orders.csv", "id\n1\n")
    assert headrace.run("load").messages[0].subject == "Loaded"
    assert headrace.run("calls").error.code == "SettingMissing"
    assert headrace.run("looks_around", {"name": "SQL"}).output == (None, True)
    assert sorted(path.name for path in project.iterdir()) == ["local.settings.json", "pipelines"]
    assert (dict(os.environ), receiver.requests) == (before, [])
    headrace.settings["api"] = receiver.url
    assert headrace.run("calls").output == 202


def test_the_users_runs_are_not_even_read(headrace, project):
    (project / ".headrace").mkdir()
    (project / ".headrace/hub.db").write_text("Opening this would fail.")
    assert headrace.run("reminder").status == "Succeeded"
    assert [path.name for path in (project / ".headrace").iterdir()] == ["hub.db"]


def test_the_users_own_activities_are_offline_too(headrace, receiver, monkeypatch):
    assert headrace.run("fetches", {"url": receiver.url}).output == 202
    monkeypatch.setattr(request, "is_loopback", lambda host: False)  # The receiver now counts as far away.
    assert headrace.run("fetches", {"url": receiver.url}).error.code == "Offline"
    assert len(receiver.requests) == 1
    headrace.settings["HEADRACE_OFFLINE"] = "0"
    assert headrace.run("fetches", {"url": receiver.url}).output == 202


def test_the_projects_templates_are_used(headrace_project, tmp_path):
    (headrace_project / "templates").mkdir()
    (headrace_project / "templates/default.json").write_text('{"to": "$receiver"}')
    run = Kit(headrace_project, tmp_path / "other").run("reminder")
    assert run.messages[0].body == {"to": "ops@example.com"}


def test_bad_calls_are_refused(headrace, project):
    with pytest.raises(Fail, match="Did you mean 'load'"):
        headrace.run("laod")
    with pytest.raises(Fail, match="'tabel' is not a parameter"):
        headrace.run("load", {"tabel": "t"})
    with pytest.raises(ValueError, match="outside the storage folder"):
        headrace.write("../../x", "")
    with pytest.raises(ValueError, match="new folder"):
        Kit(project, project)


@pipeline
async def nap(run: Run, days: int):
    await sleep(timedelta(days=days))
    return days


@pipeline
async def two_naps(run: Run):
    return await nap(1) + await nap(2)


def test_a_test_module_can_define_pipelines(headrace):
    assert headrace.run(two_naps).output == 3


def test_other_projects_do_not_import_headrace(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'pytest_headrace' in sys.modules and 'headrace' not in sys.modules\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "test_other.py"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()
