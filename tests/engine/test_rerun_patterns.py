"""Reruns of the patterns that data engineers use: watermarks, claims, inboxes, staging and control tables."""

import os
import time

import pytest

from headrace.engine.reruns.questions import NeedsChoice
from headrace.runs import control
from headrace.state import records
from tests.engine.rerun_world import World
from tests.support.hosts import open_host


@pytest.fixture
def world(project):
    return World(project)


def test_a_watermark_is_not_read_again_after_the_load_that_it_describes(world):
    world.rows("create table source as select 1 id")
    failed = world.fail("""
        await copy(Sql(table="source"), Sql(table="t"))
        top = (await lookup(Sql(query="select max(id) id from source")))[0]
        await sql("insert into mark values (:id)", top)
    """)
    world.rows("create table mark (id)")
    world.rows("insert into source values (2)")
    world.repaired(failed)
    assert world.rows("select id from mark") == world.rows() == [1]


def test_a_watermark_that_a_later_run_has_moved_is_asked_about(world):
    world.rows("create table mark as select 0 id")
    failed = world.fail("""
        low = (await lookup(Sql(query="select max(id) id from mark")))[0]["id"]
        await sql("insert into log values ('started')")
        await sql("insert into t select id from source where id > :low", {"low": low})
        await sql("insert into mark select max(id) from source")
    """)
    world.rows("create table source as select 1 id")
    assert world.run()["status"] == "Succeeded"
    assert world.question(failed)["kind"] == "later"
    world.repaired(failed, allow=["repeat"])
    assert world.rows() == [1]


@pytest.mark.parametrize("first", ["pass", "await lookup(LATE)"])
def test_rows_that_a_handler_has_released_are_claimed_again(world, first):
    world.rows("create table source as select 1 id, null batch")
    failed = world.fail(f"""
        await sql("update source set batch = 'mine' where batch is null")
        try:
            {first}
            await sql("insert into target select id from source where batch = 'mine'")
        except StepFailed:
            await sql("update source set batch = null where batch = 'mine'")
            raise
    """)
    world.rows("create table target (id)")
    if first == "pass":
        assert world.question(failed)["kind"] == "cleaned"
    else:  # The step that reads the rows was never reached, so it is the one to stop.
        assert "--allow repeat" in world.rerun(failed)["error"]["message"]
    world.repaired(failed, allow=["repeat"])
    assert world.rows("select id from target") == [1]


@pytest.mark.parametrize(
    "clear", ['delete(Files("in/*.csv"))', 'copy(Files("in/*.csv"), Files("done/"), move=True)']
)
@pytest.mark.parametrize(
    "loads",
    [
        'copy(Files("in/*.csv"), Sql(table="t"))',
        'for_each((await get_metadata(Files("in/"))).child_items, lambda file: load(file.name[0]))',
    ],
)
def test_a_file_that_came_after_the_reused_load_is_left_for_the_next_run(world, loads, clear):
    world.write(f"await {loads}\nawait sql('delete from missing')\nawait {clear}")
    failed = world.run()
    world.put("d", "d")
    os.utime(world.project / ".headrace/storage/in/d.csv", (1, 1))  # As when it is renamed into the folder.
    world.rows("create table missing (id)")
    world.repaired(failed)
    assert world.rows() == ["a", "b", "c"]
    assert [file.name for file in (world.project / ".headrace/storage/in").iterdir()] == ["d.csv"]


@pytest.mark.parametrize(
    ("query", "on_failure"),
    [
        ("select * from listed where status = 'new'", "pass"),
        ("select * from listed", "pass"),
        ("select * from listed where status = 'new'", "await mark(row, 'failed')"),
    ],
)
def test_a_row_is_corrected_in_a_list_that_the_items_mark(world, query, on_failure):
    world.rows("create table listed (id, name, status)")
    world.rows("insert into listed values (1, 'a', 'new'), (2, 'typo', 'new'), (3, 'c', 'new')")
    failed = world.fail(f"""
        def mark(row, status):
            return sql("update listed set status = :to where id = :id", {{"id": row["id"], "to": status}})
        async def one(row):
            try:
                await load(row["name"])
            except StepFailed:
                {on_failure}
                raise
            await mark(row, "done")
        rows = await lookup(Sql(query="{query}"))
        await sql("insert into log values ('started')")
        await for_each(rows, one)
        return [row["name"] for row in rows]
    """)
    world.rows("update listed set name = 'b', status = 'new' where id = 2")
    assert world.repaired(failed)["output"] == ["a", "b", "c"]
    assert (world.rows(), world.rows("select text from log")) == (["a", "b", "c"], ["started"])


def test_a_check_that_logs_and_raises_is_made_again(world):
    failed = world.fail("""
        if not (await get_metadata(LATE)).exists:
            await sql("insert into log values ('missing')")
            raise Fail("The file is missing.")
        await load("late")
    """)
    world.repaired(failed)
    assert (world.rows(), world.rows("select text from log")) == (["late"], ["missing"])


@pytest.mark.parametrize(
    "fill",
    [
        'await load(name, "staging", mode="replace")',
        'await load(name, "staging", before="delete from staging")',
        'await sql("delete from staging"); await load(name, "staging")',
    ],
)
def test_a_staging_table_that_later_items_have_used_is_filled_again(world, fill):
    for table in ("staging", "t_a", "t_c"):
        world.rows(f"create table {table} (id)")
    failed = world.fail(f"""
        async def one(name):
            {fill}
            await sql(f"insert into t_{{name}} select id from staging")
        await for_each(["a", "b", "c"], one, 1)
    """)
    world.rows("create table t_b (id)")
    world.question(failed)
    world.repaired(failed, allow=["repeat"])
    assert [world.rows(f"select id from t_{name}") for name in "abc"] == [["a"], ["b"], ["c"]]


def test_filling_a_staging_table_again_repeats_its_changes_and_not_what_was_loaded_from_it(world):
    failed = world.fail("""
        try:
            await copy(Files("in/?.csv"), Sql(table="staging"), create=True)
            await sql("delete from staging where id = 'b'")
            await sql("insert into t select id from staging")
            await sql("insert into second select id from staging")
        finally:
            await sql("delete from staging")
    """)
    world.rows("create table second (id)")
    world.repaired(failed, allow=["repeat"])
    assert world.rows() == world.rows("select id from second order by id") == ["a", "c"]


def test_a_child_is_not_rerun_by_itself_on_what_its_parent_has_emptied(world):
    failed = world.fail(
        """
        try:
            await load("a", "staging")
            await publish()
        finally:
            await sql("delete from staging")
        """,
        beside="""
        @pipeline
        async def publish(run: Run):
            await sql("insert into missing select id from staging")
        """,
    )
    (child,) = (step.child for step in records.load_steps(failed["runId"]) if step.child)
    assert "'staging'" in world.question({"runId": child})["message"]


@pytest.mark.parametrize("retries", ["", "retries=Retry(1, 0.01, any_error=True)"])
def test_a_question_shows_no_secret(world, retries):
    world.write(
        """
        try:
            await copy(Files("in/a.csv"), Files(f"out/{name}/a.csv"))
            await load("late")
        finally:
            await delete(Files(f"out/{name}/a.csv"))
        """,
        options=retries,
        parameter="Secret",
    )
    failed = world.run(name="Hunter2Token")
    with open_host(world.project) as host, pytest.raises(NeedsChoice, match=r"out/\*\*\*/a\.csv"):
        control.rerun(host.client, failed["runId"])
    stored = (file for file in (world.project / ".headrace").rglob("*") if file.is_file())
    assert not [file for file in stored if b"Hunter2Token" in file.read_bytes()]


@pytest.mark.parametrize("which", ["", "where feed = 'x'"])
@pytest.mark.parametrize("how", ["items", "runs"])
def test_a_staging_table_is_emptied_again_before_the_load_that_failed(world, how, which):
    world.rows("create table staging (id, feed)")
    world.write(f"""
        async def one(name):
            await sql("delete from staging {which}")
            await load(name, "staging", add_columns={{"feed": "x"}})
            await sql("insert into t select id from staging")
        await {'for_each(["late", "b"], one, 1)' if how == "items" else "one(name)"}
    """)
    failed = world.run(name="late")
    if how == "runs":
        world.run(name="b")
    world.put("late", "late")
    world.question(failed)
    world.repaired(failed, allow=["repeat", "overwrite"])
    assert world.rows() == ["b", "late"]


def test_a_late_file_reaches_each_of_two_loads_once(world):
    world.write("""
        await copy(Files("in/*.csv"), Sql(table="t"))
        await copy(Files("in/*.csv"), Sql(table="second"))
        await delete(Files("in/*.csv"))
    """)
    failed = world.run()
    world.put("d", "d")
    time.sleep(0.05)  # A file that comes while the rerun is planned may be its own.
    world.rows("create table second (id)")
    world.repaired(failed)
    world.run()
    assert world.rows() == world.rows("select id from second order by id") == [*"abcd"]


def test_a_watermark_is_not_read_again_before_items_that_are_reused(world):
    world.rows("create table source as select 1 id")
    world.rows("create table t_a (id)")
    failed = world.fail("""
        top = (await lookup(Sql(query="select max(id) id from source")))[0]
        await for_each(["a", "b"], lambda n: copy(Sql(table="source"), Sql(table=f"t_{n}")))
        return top["id"]
    """)
    world.rows("create table t_b (id)")
    world.rows("insert into source values (2)")
    assert world.repaired(failed)["output"] == 1


def test_a_staging_table_is_not_filled_again_from_an_inbox_that_the_run_has_emptied(world):
    failed = world.fail("""
        try:
            await copy(Files("in/?.csv", allow_empty=True), Sql(table="staging"), create=True)
            await copy(Files("in/?.csv"), Files("done/"), move=True)
            await sql("insert into missing select id from staging")
        finally:
            await sql("delete from staging")
    """)
    assert "has removed data" in world.question(failed, allow=["repeat"])["message"]


def test_a_file_that_may_be_the_repair_is_not_passed_over(world):
    (bad := world.project / ".headrace/storage/in/b.csv").write_text("id\nb,too many\n")
    world.write("""
        await copy(Files("in/*.csv"), Files("raw/"))
        await copy(Files("in/*.csv"), Sql(table="t"))
        await delete(Files("in/*.csv"))
    """)
    failed = world.run()
    bad.unlink()
    world.put("fixed", "b")
    time.sleep(0.05)
    assert "in/fixed.csv" in world.rerun(failed)["error"]["message"]
    world.repaired(failed, allow=["keep"])
    assert (world.rows(), list(bad.parent.iterdir())) == (["a", "b", "c"], [])
