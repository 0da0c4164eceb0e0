"""The copies that take more than one activity call, run by the engine."""

import subprocess
import sys

import pytest

from headrace import Fail, Sql, Transient
from headrace.runs import control
from headrace.stores.files.folder import FolderStore
from headrace.transfer import moves
from headrace.transfer import run as transfer
from tests.data.places import copy, lookup
from tests.support.hosts import REPOSITORY, open_host, write_pipelines

PIPELINES = """
    from activities import copy, get_metadata, lookup
    from headrace import Csv, Files, Retry, Run, Sql, for_each, pipeline

    @pipeline
    async def mirror(run: Run, move: bool = False):
        return await copy(Files("data/in"), Files("data/out"), move=move)

    @pipeline
    async def hasty(run: Run):
        await copy.options(retries=0)(Files("data/in"), Files("data/out"))

    @pipeline
    async def convert(run: Run):
        return await copy(
            Files("data/in", Csv()),
            Files("data/out"),
            columns={0: "n", "file": "file"},
            add_columns={"file": Files.NAME},
            types={"n": "int"},
            bad_rows=Files("data/bad.csv"),
        )

    @pipeline
    async def load(run: Run):
        return await copy(Files("data/in"), Sql(table="t"), create=True, move=True)

    @pipeline
    async def stubborn(run: Run):
        retried = copy.options(retries=Retry(1, interval=0, any_error=True))
        return await retried(Files("data/in"), Sql(table="t"), create=True, move=True)

    @pipeline
    async def count(run: Run):
        async def rows_in(item):
            return len(await lookup(Files(item.path)))

        return await for_each((await get_metadata(Files("data/in"))).child_items, rows_in)
"""


@pytest.fixture
def host(project, monkeypatch):
    monkeypatch.setattr("headrace.transfer.plan.MOST_FILES_IN_PART", 3)
    write_pipelines(project, flows=PIPELINES)
    with open_host(project, "replay") as host:
        yield host


def once_before(monkeypatch, owner, name, when, action):
    """Run the action before the first call of the function whose arguments pass the test."""
    original, calls = getattr(owner, name), []

    def wrapper(*arguments):
        calls.append(arguments)
        if when(*arguments) and not wrapper.has_acted:
            wrapper.has_acted = True
            action()
        return original(*arguments)

    wrapper.has_acted = False
    monkeypatch.setattr(owner, name, wrapper)
    return calls


def interrupt():
    raise Transient("The worker was lost.", retry_after=0.01)


def test_a_large_copy_is_split_and_repeats_only_the_part_that_failed(host, disk, monkeypatch):
    disk.put({f"in/{number}.txt": "ab" for number in range(8)})

    def lose_a_file_and_the_worker():
        (disk.folder / "in/4.txt").unlink()
        interrupt()

    calls = once_before(
        monkeypatch, transfer, "copy_part", lambda *given: given[2].number == 1, lose_a_file_and_the_worker
    )
    output = host.run("mirror")["output"]
    assert (output["files_written"], output["files_skipped"], output["data_written"]) == (7, 1, 14)
    assert sorted(part.number for _, _, part in calls) == [0, 1, 1, 1, 2]
    assert disk.contents("out/") == disk.contents("in/")


def test_parts_have_the_copy_s_own_retries(host, disk, monkeypatch):
    disk.put({f"in/{number}.txt": "ab" for number in range(4)})
    once_before(monkeypatch, transfer, "copy_part", lambda *_: True, interrupt)
    assert host.run("hasty")["error"]["message"] == "The worker was lost."


def test_each_part_keeps_its_own_bad_rows(host, disk):
    disk.put({f"in/{number}.csv": "n\n1\nx\n" for number in range(4)})
    output = host.run("convert")["output"]
    assert (output["rows_copied"], output["rows_skipped"]) == (4, 4)
    assert output["bad_row_files"] == ["data/bad_00000.csv", "data/bad_00001.csv"]
    assert lookup(disk.files("out/3.csv")) == [{"n": "1", "file": "3.csv"}]


def test_a_move_interrupted_while_deleting_finishes(host, disk, monkeypatch):
    disk.put({"in/a": "1", "in/b": "2"})
    once_before(monkeypatch, FolderStore, "delete", lambda _, file: file.name == "b", interrupt)
    assert host.run("mirror", {"move": True})["output"]["files_written"] == 2
    assert disk.contents() == {"out/a": b"1", "out/b": b"2"}


def test_a_move_keeps_a_file_that_changed_after_it_was_copied(host, disk, monkeypatch):
    disk.put({"in/a": "1"})
    once_before(monkeypatch, moves, "delete_copied", lambda *_: True, lambda: disk.put({"in/a": "newer"}))
    assert "was not deleted" in host.run("mirror", {"move": True})["error"]["message"]
    assert disk.read("in/a") == b"newer"


def test_a_move_into_a_table_deletes_only_what_it_loaded(host, disk, monkeypatch):
    disk.put({"in/a.csv": "n\n1\n", "in/b.csv": "n\n1,2\n"})
    assert host.run("load")["status"] == "Failed"
    assert len(disk.names()) == 2
    disk.put({"in/b.csv": "n\n2\n"})
    once_before(
        monkeypatch, moves, "delete_copied", lambda *_: True, lambda: disk.put({"in/late.csv": "n\n3\n"})
    )
    assert host.run("load")["output"]["rows_copied"] == len(lookup(Sql(table="t"))) == 2
    assert disk.names() == ["in/late.csv"]


def test_a_rerun_of_a_move_takes_a_corrected_file_and_loads_nothing_twice(host, disk, monkeypatch):
    def refuse():
        raise Fail("The file is locked.")

    disk.put({"in/a.csv": "n\n1\n", "in/b.csv": "n\n1,2\n"})
    once_before(monkeypatch, FolderStore, "delete", lambda _, file: file.name == "b.csv", refuse)
    first = host.run("load")
    disk.put({"in/b.csv": "n\n2\n"})
    second = host.wait(control.rerun(host.client, first["runId"]))
    assert "locked" in second["error"]["message"]
    assert host.wait(control.rerun(host.client, second["runId"]))["status"] == "Succeeded"
    assert (lookup(Sql(table="t")), disk.names()) == ([{"n": "1"}, {"n": "2"}], [])


def test_a_move_retried_after_any_error_loads_nothing_twice(host, disk, monkeypatch):
    def refuse():
        raise Fail("The file is locked.")

    disk.put({"in/a.csv": "n\n1\n", "in/b.csv": "n\n2\n"})
    once_before(monkeypatch, FolderStore, "delete", lambda _, file: file.name == "b.csv", refuse)
    assert host.run("stubborn")["status"] == "Succeeded"
    assert (lookup(Sql(table="t")), disk.names()) == ([{"n": "1"}, {"n": "2"}], [])


def test_lookup_has_no_row_limit(host, disk):
    disk.put({"in/a.csv": "n\n" + "1\n" * 12_000, "in/b.json": "[]"})
    assert host.run("count")["output"] == [12_000, 0]


def test_a_load_delivered_again_needs_no_source(disk, step):
    source = disk.holding("a.csv", "n\n1\n")
    copy(source, Sql(table="t"), create=True, step=step)
    (disk.folder / "a.csv").unlink()
    assert copy(source, Sql(table="t"), create=True, step=step).rows_read == 1


def test_a_byte_copy_loads_no_columnar_library(disk):
    disk.put({"in/a.csv": "1"})
    script = (
        "import sys; from activities import copy; from headrace import Files;"
        "copy.function(Files('data/in'), Files('data/out')); assert 'pyarrow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=REPOSITORY)
    assert disk.read("out/a.csv") == b"1"
