from contextlib import contextmanager

import pytest

from headrace.engine.authoring.loading import forget_project
from headrace.triggers.overview import describe_triggers
from headrace.triggers.windows import AttachedWindow
from tests.support.hosts import open_host, write_pipelines
from tests.support.processes import wait_until
from tests.triggers.helpers import all_ended, forget_runs, most_at_once, runs, set_clock, tick_at, triggers_of


@pytest.fixture
def windowed(project):
    @contextmanager
    def open_with(arguments, body="pass", way="warm"):
        source = f"""
            from datetime import UTC, datetime, timedelta
            from headrace import Fail, Run, Window, activity, pipeline, sleep

            HOUR, MAY = timedelta(hours=1), datetime(2026, 5, 1, tzinfo=UTC)
            tries = []

            @activity
            def fail_twice():
                tries.append(1)
                if len(tries) < 3:
                    raise Fail("not yet")

            @pipeline(triggers=[Window({arguments})])
            async def job(run: Run):
                {body}
        """
        write_pipelines(project, job=source)
        forget_project()
        set_clock("2026-05-01T00:00")
        with open_host(project, way) as host:
            yield host

    return open_with


def spans(spelling="%H"):
    return [f"{each.window_start:{spelling}}-{each.window_end:{spelling}}" for each in triggers_of()]


@pytest.mark.parametrize("way", ["warm", "replay"])
def test_one_tick_backfills_everything_within_the_cap(windowed, way):
    with windowed("HOUR, MAY, concurrency=3", "await sleep(0.05)", way) as host:
        tick_at(host, "2026-05-01T12:30")
        ended = all_ended(12)
        assert sorted(spans()) == [f"{hour:02}-{hour + 1:02}" for hour in range(12)]
        assert 1 < most_at_once(ended) <= 3
        assert describe_triggers()[0]["nextFiring"] == "2026-05-01T13:00:00.000Z"
        host.wait(ended[-1].id, 20)
        forget_runs()
        tick_at(host, "2026-05-01T13:00")
        assert spans() == ["12-13"]


def test_delay_and_end(windowed):
    with windowed("HOUR, MAY, delay=600, end=MAY + 2.5 * HOUR") as host:
        tick_at(host, "2026-05-01T01:09")
        assert runs() == []
        tick_at(host, "2026-05-02T00:00")
        all_ended(2)
        assert (spans(), describe_triggers()[0]["nextFiring"]) == (["00-01", "01-02"], None)


def test_calendar_months(windowed):
    with windowed('"@monthly", datetime(2026, 1, 1, tzinfo=UTC)') as host:
        tick_at(host, "2026-04-15T00:00")
        all_ended(3)
        assert spans("%m%d") == ["0101-0201", "0201-0301", "0301-0401"]


@pytest.mark.parametrize(("retries", "statuses"), [(2, ["Succeeded"] * 2), (1, ["Failed", "Succeeded"])])
def test_a_failed_window_is_retried_and_does_not_block_the_next(windowed, retries, statuses):
    with windowed(f"HOUR, MAY, retries={retries}", "await fail_twice()") as host:
        host.dispatcher.skip_time = True
        tick_at(host, "2026-05-01T02:00")
        assert [run.status for run in all_ended(2)] == statuses


def test_another_size_and_an_earlier_start_leave_no_gap_and_no_overlap(windowed):
    with windowed("HOUR, MAY + 3 * HOUR") as host:
        tick_at(host, "2026-05-01T05:00")
        host.wait(all_ended(2)[-1].id, 20)
    with windowed("2 * HOUR, MAY") as host:
        tick_at(host, "2026-05-01T08:00")
        all_ended(6)
        assert spans() == ["03-04", "04-05", "00-02", "02-03", "05-06", "06-08"]


def test_a_window_claimed_by_an_instance_that_died_still_runs(windowed, monkeypatch):
    with windowed("HOUR, MAY") as host:
        with monkeypatch.context() as patch:
            patch.setattr(AttachedWindow, "fire", lambda *_, **__: 1 / 0)
            tick_at(host, "2026-05-01T01:00")
        tick_at(host, "2026-05-01T01:01")
        assert spans() == ["00-01"]


def test_a_terminated_window_frees_its_place(windowed):
    with windowed("HOUR, MAY", "await sleep(86400)") as host:
        tick_at(host, "2026-05-01T02:00")
        host.client.terminate_orchestration(wait_until(runs)[0].id)
        tick_at(host, "2026-05-01T02:01")
        assert spans() == ["00-01", "01-02"]
