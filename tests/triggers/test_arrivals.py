import json
import os
import sys
import time
from types import SimpleNamespace

import pytest

from headrace.core import clock
from headrace.engine.authoring import launch
from headrace.local import watching
from headrace.local.serving import serving
from headrace.runs import control
from headrace.state import state
from headrace.triggers import arrivals
from headrace.triggers.arrivals import SWEEP_SECONDS
from headrace.triggers.collection import current_triggers
from headrace.triggers.functions import keep_up
from tests.support.processes import wait_until
from tests.triggers.helpers import all_ended, forget_runs, runs, triggers_of


@pytest.fixture
def move_in(drop):
    """Like a file that is moved or copied in Explorer, it keeps an old time."""

    def move(path, text="x", age=1000):
        os.utime(file := drop(path, text), (0, time.time() - age))
        return file

    return move


def names(pipeline=None):
    return sorted(trigger.file.name for trigger in triggers_of(pipeline))


def sweep(host, after=SWEEP_SECONDS + 1):
    clock.move_to(clock.seconds() + after)
    keep_up(host.client)


def test_a_folder_is_watched(watched, drop, move_in):
    drop("inbox/old.csv")
    with watched('"inbox/**/*.csv"') as host, serving(host, port=0):
        for name in ("other.txt", "~$new.csv"):
            drop(f"inbox/{name}")
        drop("inbox/empty.csv", "")
        move_in("inbox/2026/05/né *.csv".replace("*", "#" if os.name == "nt" else "*"), "abc")
        with drop("inbox/slow.csv").open("a") as slow:
            all_ended(1)
            (file,) = (trigger.file for trigger in triggers_of())
            assert (file.folder, file.size) == ("inbox/2026/05", 3)
            if sys.platform != "darwin":
                time.sleep(0.5)
            slow.write("the rest")
        drop("inbox/old.csv", "overwritten")
        all_ended(3)
        assert sorted(trigger.file.size for trigger in triggers_of()) == [3, 9, 11]


def test_a_container_is_watched_page_by_page_and_across_restarts(watched, container, monkeypatch):
    monkeypatch.setattr(watching, "_PAGE", 3)
    for number in range(5):
        container.upload_blob(f"in/old{number}", b"x")
    arguments = f'"{container.container_name}/in"'
    with watched(arguments) as host, serving(host, port=0):
        container.upload_blob("in/a b.csv", b"")
        etag = container.get_blob_client("in/a b.csv").upload_blob(b"abc", overwrite=True)["etag"]
        container.upload_blob("into/no", b"x")
        host.wait(all_ended(1)[0].id, 20)
        assert [(each.file.size, each.file.etag) for each in triggers_of()] == [(3, etag.strip('"'))]
        forget_runs()
    container.upload_blob("in/old2", b"y", overwrite=True)
    with watched(arguments) as host, serving(host, port=0):
        container.upload_blob("in/z", b"x")
        all_ended(2)
        sweep(host)
        assert names() == ["old2", "z"]


def test_the_hosts_own_reference_and_an_event_that_starts_the_app(watched, container):
    from azurefunctions.extensions.bindings.blob import BlobClient

    container.upload_blob("first.csv", b"abc")
    with watched(f'"{container.container_name}/*.csv"', HEADRACE_BLOB_SOURCE="EventGrid") as host:
        (function,) = host.app.with_trigger("blobTrigger")
        for name in ("first.csv", "first.csv", "deleted.csv"):
            content = {"Connection": "storage", "ContainerName": container.container_name, "BlobName": name}
            data = SimpleNamespace(version="1.0", source="", content_type="", content=json.dumps(content))
            host.app.invoke(function, BlobClient(data=data).get_sdk_type())
        sweep(host)
        assert names() == ["first.csv"]


def test_a_sweep_finds_lost_files_but_does_not_list_on_every_tick(watched, move_in):
    with watched('"inbox/*.csv", where=lambda file: file.size < 5') as host:
        sweep(host)
        move_in("inbox/a.csv")
        move_in("inbox/large.csv", "123456")
        sweep(host, 60)
        assert runs() == []
        sweep(host)
        assert names() == ["a.csv"]


def test_old_files_wait_for_a_backfill_also_when_the_pattern_is_widened(watched, move_in):
    move_in("inbox/old.csv")
    with watched('"inbox/*.csv"') as host:
        move_in("inbox/old.txt")
    move_in("inbox/while down.csv")
    with watched('"inbox"') as host:
        sweep(host)
        assert names() == ["while down.csv"]
    with watched('"inbox", backfill=True') as host:
        sweep(host, 0)
        assert names() == ["old.csv", "old.txt", "while down.csv"]


def test_any_container_and_empty_markers(watched, move_in):
    with watched('"*/**/_SUCCESS", ignore_empty=False') as host:
        move_in("lake/day/_SUCCESS", "")
        sweep(host, 60)
        assert (names(), host.app.with_trigger("blobTrigger")) == (["_SUCCESS"], [])


def test_receipts_outlast_a_short_absence_and_are_then_dropped(watched, move_in):
    with watched('"inbox"') as host:
        folder = move_in("inbox/a.csv").parent
        sweep(host)
        host.wait(all_ended(1)[0].id, 20)
        forget_runs()
        away = folder.rename(folder.with_name("away"))
        sweep(host)
        away.rename(folder)
        sweep(host, 30 * 86_400)
        assert runs() == []
        folder.rename(away)
        for receipts in (1, 0):
            sweep(host, 30 * 86_400)
            assert (
                len(list(state().scan(current_triggers().file_triggers()[0].partition, "file:", "file;")))
                == receipts
            )


@pytest.mark.parametrize("dies_in", ["_schedule", "insert"])
def test_a_crash_while_starting_loses_and_doubles_nothing(watched, move_in, monkeypatch, dies_in):
    kind = type(state())
    insert = kind.insert

    def insert_all_but_runs(self, partition, *args, **options):
        assert not partition.startswith("run:"), "killed"
        return insert(self, partition, *args, **options)

    with watched('"inbox"') as host:
        move_in("inbox/a.csv")
        with monkeypatch.context() as patch:
            if dies_in == "insert":
                patch.setattr(kind, "insert", insert_all_but_runs)
            else:
                patch.setattr(launch, "_schedule", lambda *_: 1 / 0)
            sweep(host)
        sweep(host)
        control.recover_runs(host.client)
        assert [run.status for run in all_ended(1)] == ["Succeeded"]


@pytest.mark.parametrize("store", ["folder", "blob"])
def test_pipelines_that_feed_themselves_and_each_other_come_to_rest(watched, drop, request, store, caplog):
    container = request.getfixturevalue("container") if store == "blob" else None
    root = container.container_name if container else "inbox"
    body = f'await copy(run.trigger.file.dataset, Files(f"{root}/a/{{run.id}}.txt"))'
    body += "; await pass_on(run.trigger.file.path)"
    more = f"""
            @pipeline
            async def pass_on(run: Run, path: str):
                await copy(Files(path), Files(f"{root}/b/{{run.id}}.txt"))

            @pipeline(triggers=[FileArrival("{root}/b")])
            async def back(run: Run):
                await copy(run.trigger.file.dataset, Files(f"{root}/a/{{run.id}}.txt"))
    """
    with watched(f'"{root}/a"', body, more) as host, serving(host, port=0):
        container.upload_blob("a/seed.txt", b"x") if container else drop("inbox/a/seed.txt")
        all_ended(3)

        def both_were_stopped():
            if container:  # An event that overtook its writer is settled by a sweep.
                sweep(host)
            return caplog.text.count("would loop") >= 2

        wait_until(both_were_stopped, 10)
        assert [run.pipeline for run in runs()] == ["job", "pass_on", "back"]


@pytest.mark.parametrize("changes", [2, 9], ids=["from outside", "a loop"])
def test_a_file_that_changed_in_many_runs_gets_one_more_after_a_pause(watched, drop, monkeypatch, changes):
    monkeypatch.setattr(arrivals, "MOST_REWRITES", 2)
    file = drop("inbox/a.txt", "x")
    more = f"""
            @activity
            def stamp():
                with open({str(file)!r}, "r+") as file:
                    if len(file.read()) <= {changes}:
                        file.write("x")
    """
    with watched('"inbox", backfill=True', "await stamp()", more) as host:
        [trigger] = current_triggers().file_triggers()

        def offer(started):
            trigger.offer(host.client, trigger.store().file("inbox/a.txt"))
            assert len(all_ended(started)) == started

        for started in (1, 2, 2):
            offer(started)
        monkeypatch.setattr(arrivals, "_end_of_pause", lambda run: 0)
        offer(3)
        offer(3)


def test_an_activity_that_rewrites_its_own_file_is_cut_off(watched, drop, monkeypatch, caplog):
    monkeypatch.setattr(arrivals, "MOST_REWRITES", 3)
    monkeypatch.setattr(watching, "_QUIET_SECONDS", 0.05)
    file = drop("inbox/a.txt")
    more = f"""
            @activity
            def stamp():
                with open({str(file)!r}, "a") as file:
                    file.write("seen")
    """
    with watched('"inbox"', "await stamp()", more) as host, serving(host, port=0):
        drop("inbox/a.txt", "new")
        wait_until(lambda: "would loop" in caplog.text)
        assert len(all_ended(3)) == 3
        time.sleep(0.02)
        drop("inbox/a.txt", "from outside")
        all_ended(4)
