from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from headrace.engine.authoring.loading import forget_project
from headrace.local.serving import serving
from headrace.triggers.functions import tick
from headrace.triggers.overview import describe_triggers
from headrace.triggers.schedules import AttachedSchedule
from tests.support.hosts import open_host, write_pipelines
from tests.triggers.helpers import all_ended, forget_runs, most_at_once, runs, set_clock, tick_at, triggers_of


@pytest.fixture
def scheduled(project):
    @contextmanager
    def open_at(time, arguments, seconds=0):
        source = f"""
            from datetime import UTC, datetime
            from headrace import Run, Schedule, pipeline, sleep

            @pipeline(triggers=[Schedule({arguments})])
            async def job(run: Run, day: str = ""):
                await sleep({seconds})
                return day
        """
        write_pipelines(project, job=source)
        forget_project()
        if time:
            set_clock(time)
        with open_host(project) as host:
            yield host

    return open_at


def slots():
    return [f"{trigger.scheduled_time:%d %H:%M}" for trigger in triggers_of()]


@pytest.mark.parametrize(("day", "expected"), [("2026-03-29", "29 01:00"), ("2026-10-25", "25 00:30")])
def test_a_clock_change_gives_one_run(scheduled, day, expected):
    with scheduled(f"{day}T00:00", '"30 2 * * *", "Europe/Oslo"') as host:
        tick_at(host, *(f"{day}T{hour:02}:{minute:02}" for hour in range(4) for minute in range(0, 60, 10)))
        assert slots() == [expected]


@pytest.mark.parametrize(
    ("missed", "caught_up"),
    [("latest", ["04 06:00"]), ("all", ["02 06:00", "03 06:00", "04 06:00"]), ("skip", [])],
)
def test_downtime(scheduled, missed, caught_up):
    arguments = f'"0 6 * * *", missed="{missed}"'
    with scheduled("2026-05-01T05:00", arguments) as host:
        tick_at(host, "2026-05-01T05:00", "2026-05-01T06:00")
        all_ended(1)
    with scheduled("2026-05-04T12:00", arguments) as host:
        tick_at(host, "2026-05-04T12:00", "2026-05-04T12:01", "2026-05-05T06:01")
        assert slots() == ["01 06:00", *caught_up, "05 06:00"]


def test_one_run_for_a_slot_despite_rivals_a_crash_and_a_purge(scheduled, monkeypatch):
    arguments = '"0 6 * * *", parameters=lambda trigger: {"day": f"{trigger.scheduled_time:%F}"}'
    with scheduled("2026-05-01T05:00", arguments) as host:
        with monkeypatch.context() as patch:
            patch.setattr(AttachedSchedule, "_advance", lambda *_: 1 / 0)
            tick_at(host, "2026-05-01T06:00")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(tick, [host.client] * 4))
        (run,) = all_ended(1)
        assert host.wait(run.id, 20)["output"] == "2026-05-01"
        (shown,) = describe_triggers()
        assert (shown["lastRunId"], shown["nextFiring"]) == (run.id, "2026-05-02T06:00:00.000Z")
        forget_runs()
        tick_at(host, "2026-05-01T06:01")
        assert runs() == []


@pytest.mark.parametrize(("overlap", "count", "at_once"), [("queue", 4, 1), ("skip", 1, 1), ("allow", 4, 4)])
def test_overlap(scheduled, overlap, count, at_once):
    with scheduled("2026-05-01T00:30", f'"@hourly", missed="all", overlap="{overlap}"', 600) as host:
        tick_at(host, "2026-05-01T04:00")
        host.dispatcher.skip_time = True
        ended = all_ended(count)
        assert (len(ended), most_at_once(ended)) == (count, at_once)
        assert ended == sorted(ended, key=lambda run: run.start)


def test_an_edited_schedule_has_missed_nothing(scheduled):
    with scheduled("2026-05-01T05:00", '"0 6 * * *"') as host:
        tick_at(host, "2026-05-01T06:00")
    with scheduled("2026-05-01T15:00", '"0 12 * * *"') as host:
        tick_at(host, "2026-05-01T15:00", "2026-05-02T12:00")
        assert slots() == ["01 06:00", "02 12:00"]


def test_start_and_end_are_included(scheduled):
    bounds = "start=datetime(2026, 5, 3, tzinfo=UTC), end=datetime(2026, 5, 4, tzinfo=UTC)"
    with scheduled("2026-05-01T05:00", f'"@daily", missed="all", {bounds}') as host:
        tick_at(host, "2026-05-09T00:00")
        assert slots() == ["03 00:00", "04 00:00"]
        assert describe_triggers()[0]["nextFiring"] is None


def test_a_slot_whose_parameters_fail_is_reported_and_runs_after_the_fix(scheduled):
    with scheduled("2026-05-01T05:00", '"0 6 * * *", parameters=lambda _: {"dya": ""}') as host:
        tick_at(host, "2026-05-01T06:00")
        assert "Did you mean 'day'" in describe_triggers()[0]["problem"]
    with scheduled("2026-05-01T09:00", '"0 6 * * *"') as host:
        tick_at(host, "2026-05-01T09:00")
        assert (slots(), describe_triggers()[0]["problem"]) == (["01 06:00"], None)


def test_serving_fires_the_timer(scheduled):
    with scheduled("2026-05-01T05:30", '"0 6 * * *"') as host, serving(host, port=0):
        set_clock("2026-05-01T06:00:01")
        (run,) = all_ended(1)
        assert (run.trigger, run.trigger_type) == ("job-schedule", "ScheduleTrigger")
