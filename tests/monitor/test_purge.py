from datetime import timedelta

import pytest

from headrace.core import clock
from headrace.core.errors import Fail
from headrace.engine.values.packing import blob_prefix
from headrace.runs import control, purge
from headrace.runs.listing import list_runs
from headrace.runs.purge import Purged, purge_runs
from headrace.state import Entry, local_database, records, state
from tests.support.processes import wait_until

NOW = timedelta(0)


def listed(host):
    return [run.id for run in list_runs(host.client).runs]


def rows(table):
    return local_database().read(f"SELECT count(*) FROM {table}")[0][0]


def stored_value(run_id):
    """The name of the blob that holds the large output of `big`'s first step."""
    return blob_prefix(run_id) + next(records.load_steps(run_id)).output[1:].partition(":")[0]


def test_removes_a_run_with_its_child_its_shards_and_its_values(either_store, host):
    run = host.run("big")
    ids, blob = listed(host), stored_value(run["runId"])
    state().put("triggers", [Entry("fired", b"yes")])
    assert (len(ids), rows("instances")) == (2, 4)

    assert purge_runs(host.client, timedelta(hours=1)) == Purged(runs=0)
    assert purge_runs(host.client, NOW, dry_run=True) == Purged(runs=2)
    assert state().get_blob(blob)
    assert purge_runs(host.client, NOW) == Purged(runs=2)

    assert listed(host) == []
    assert [list(state().scan(records.partition_of(each))) for each in ids] == [[], []]
    assert (state().get_blob(blob), rows("instances"), rows("history")) == (None, 0, 0)
    assert state().get("triggers", "fired").body == b"yes"


def test_removes_the_starter_of_a_running_run_and_keeps_the_values_that_they_share(host):
    starter = host.run("starts")
    state().add_blob(blob := blob_prefix(starter["runId"]) + "shared", b"value")
    assert purge_runs(host.client, NOW) == Purged(runs=1, kept=1)
    assert (listed(host), state().get_blob(blob)) == ([starter["output"]], b"value")

    control.cancel_run(host.client, starter["output"])
    host.wait(starter["output"])
    assert purge_runs(host.client, NOW) == Purged(runs=1)
    assert (rows("entries"), rows("blobs")) == (0, 0)


def test_keeps_an_old_child_of_a_run_that_ended_later(host, monkeypatch):
    run = host.run("nightly")
    child = records.load_run(run["steps"][1]["childRunId"]).summary
    between = (child.end + records.load_run(run["runId"]).summary.end) / 2
    monkeypatch.setattr(clock, "seconds", lambda: between + 100)
    assert purge_runs(host.client, timedelta(seconds=100)) == Purged(kept=2)


def test_keeps_the_values_of_a_purged_run_for_its_rerun(host, work):
    work.broken.add("last")
    first = host.run("big")["runId"]
    blob, between = stored_value(first), clock.seconds()
    work.broken.clear()
    second = host.wait(control.rerun(host.client, first))["runId"]

    purge._Purge(host.client, between, seconds=None).run(dry_run=False)
    assert listed(host) == [second]
    assert state().get_blob(blob)

    purge_runs(host.client, NOW)
    assert (rows("entries"), rows("blobs")) == (0, 0)


def test_spares_a_run_that_is_rerun_just_before_its_record_goes(host, monkeypatch):
    first, check = host.start("waits"), purge._is_being_rerun
    control.cancel_run(host.client, first)
    host.wait(first)

    def check_then_rerun(line):
        if not (found := check(line)):
            control.rerun(host.client, first)
        return found

    monkeypatch.setattr(purge, "_is_being_rerun", check_then_rerun)
    assert purge_runs(host.client, NOW) == Purged(kept=1)
    assert records.load_run(first)


def test_refuses_a_rerun_whose_original_is_purged_as_it_starts(host, monkeypatch):
    first, launch = host.run("say")["runId"], control.launch

    def purge_then_launch(*arguments):
        purge_runs(host.client, NOW)
        launch(*arguments)

    monkeypatch.setattr(control, "launch", purge_then_launch)
    with pytest.raises(Fail, match="just been purged"):
        control.rerun(host.client, first, reuse=False)
    assert rows("entries") == 0


def test_keeps_a_terminated_run_while_its_shards_go_on(host):
    run_id = host.start("waits_in_shards")
    wait_until(lambda: len(list(records.load_steps(run_id))) == 2)
    host.client.terminate_orchestration(run_id)
    assert host.wait(run_id)["status"] == "Cancelled"
    assert purge_runs(host.client, NOW) == Purged(kept=1)


@pytest.mark.parametrize("survived", [0, 1, 3, 4])
def test_finishes_a_purge_that_was_interrupted(host, monkeypatch, survived):
    monkeypatch.setattr(purge, "_ENTRIES_AT_ONCE", 50)
    host.run("big")
    delete, allowed = type(state()).delete, iter(range(survived))

    def failing(self, partition, keys):
        if next(allowed, None) is None:
            raise OSError("The power failed.")
        delete(self, partition, keys)

    with monkeypatch.context() as patch:
        patch.setattr(type(state()), "delete", failing)
        with pytest.raises(OSError, match="power"):
            purge_runs(host.client, NOW)
    purge_runs(host.client, NOW)
    assert [rows(table) for table in ("entries", "blobs", "instances")] == [0, 0, 0]


def test_makes_progress_however_little_time_it_has(host, monkeypatch):
    monkeypatch.setattr(purge, "_ENTRIES_AT_ONCE", 50)
    host.run("big")
    calls = [purge_runs(host.client, NOW, seconds=0) for _ in range(4)]
    assert [(call.runs, call.complete) for call in calls] == [(0, False), (0, False), (1, False), (1, True)]
    assert rows("entries") == 0


def test_refuses_a_negative_age(host):
    with pytest.raises(Fail, match="negative"):
        purge_runs(host.client, timedelta(days=-1))
