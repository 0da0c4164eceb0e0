"""A long loop that only seems to change shared state is sharded. One that does gives the right result."""

import textwrap

import pytest

from headrace.engine.loops import job
from tests.support.hosts import open_host, write_pipelines

HELPERS = """
    from headrace import activity

    @activity
    def echo(value):
        return value

    @activity
    def update(value):
        return value
"""
HEADER = """
import io
from dataclasses import dataclass
from functools import cached_property
from headrace import Run, for_each, gather, pipeline, sleep, until
from pipelines import _helpers as helpers
from pipelines._helpers import echo

@dataclass
class Stats:
    n: int = 0
    truncate: bool = False

    def bump(self):
        self.n += 1

    async def bump_later(self, seconds=1):
        await sleep(seconds)
        self.n += 1

    async def insert(self, value):
        return await echo(value)

    @cached_property
    def label(self):
        return "label"

@dataclass(frozen=True)
class Target:
    name: str

    async def insert(self, value):
        return await echo(value)

CONFIG, SEEN, STATS, TARGET = {"env": "prod"}, [], Stats(), Target("t")

def defaults():
    return {"a": 1}

def seen():
    return SEEN

def note(values, value):
    values.append(value)

def enrich(row, config):
    row["env"] = config["env"]

@pipeline
async def p(run: Run, count: int):
"""
READ_ONLY = [
    'row = await echo({}); row["env"] = CONFIG["env"]',
    "enrich(await echo({}), CONFIG)",
    "options = defaults(); options.update(CONFIG); await echo(options)",
    'await echo(CONFIG["env"].split("/").pop())',
    "await echo(next(iter(CONFIG)))",
    "total = await echo(n); total += await echo(len(CONFIG))",
    'path = CONFIG["env"]; path += str(n); await echo(path)',
    'groups = {}; groups.setdefault(CONFIG["env"], []).append(await echo(n))',
    "stats = Stats(); stats.bump(); await echo(CONFIG)",
    "await helpers.update(n)",
    "await TARGET.insert(n)",
    "options = defaults(); options.clear(); await echo([STATS.truncate, STATS.label])",
    "await echo(n in scattered)",
]
SCATTERED = "scattered = set(range(100)); scattered -= set(range(100)) - {1, 8, 64, 33}; scattered.add(16)\n"


def run_once(project, body, count=101, way="warm"):
    write_pipelines(project, _helpers=HELPERS, p=HEADER + textwrap.indent(textwrap.dedent(body), "    "))
    with open_host(project, way) as host:
        host.dispatcher.skip_time = True
        return host.run("p", {"count": count})


def loop_of(statement, result="None"):
    return (
        f"{SCATTERED}async def one(n):\n    {statement}\nawait for_each(range(count), one)\nreturn {result}"
    )


@pytest.fixture
def small_histories(monkeypatch):
    """So that a loop of a few hundred items is too long to run in place."""
    monkeypatch.setattr(job, "MOST_ACTIONS", 200)


@pytest.mark.parametrize("statement", READ_ONLY)
def test_a_loop_that_changes_only_its_own_objects_is_sharded(project, statement):
    run = run_once(project, loop_of(statement))
    assert (run["error"], run["steps"][0]["items"]["inPlace"]) == (None, None)


@pytest.mark.parametrize(
    ("way", "statement"),
    [
        ("replay", READ_ONLY[2]),
        ("warm", "await STATS.insert(n)"),
        ("warm", "await echo(n < 0 and STATS.bump())"),
    ],
)
def test_one_that_only_may_change_something_is_not_refused(project, small_histories, way, statement):
    run = run_once(project, loop_of(statement), 250, way)
    assert (run["error"], run["steps"][0]["items"]["inPlace"]) == (None, None)


@pytest.mark.parametrize(
    ("statement", "wanted"),
    [
        ("seen().append(await echo(n))", 101),
        ("values = seen(); values.append(await echo(n))", 101),
        ("values = SEEN; n == 90 and values.append(await echo(n))", 1),
        ("n == 90 and note(SEEN, await echo(n))", 1),
        ("await echo(n == 90 and STATS.bump())", 1),
    ],
)
def test_a_change_of_module_state_is_made_once(project, statement, wanted):
    assert run_once(project, loop_of(statement, "len(SEEN) + STATS.n"))["output"] == wanted


@pytest.mark.parametrize(("start", "code"), [(0, "TooManySteps"), (150, "ReplayBroken")])
def test_one_that_is_too_long_to_make_it_in_place_is_refused(project, small_histories, start, code):
    statement = f"values = seen(); await echo(n >= {start} and values.append(n))"
    error = run_once(project, loop_of(statement), 250)["error"]
    assert (error["code"], "'SEEN'" in error["message"]) == (code, True)


BESIDE = """
    tables, text = [Stats(), Stats()], io.StringIO()
    is_ready = False
    async def prepare():
        nonlocal is_ready
        await sleep(1)
        is_ready = True
    async def write():
        await sleep(1)
        text.write("x")
    async def read(n):
        await sleep(60)
        return bool({})
    return sum((await gather({}, for_each(range(count), read, 100)))[1])
"""


@pytest.mark.parametrize(
    ("read", "sibling"),
    [
        ("tables[1].n", "for_each(tables, lambda table: table.bump_later())"),
        ("is_ready", "for_each([prepare], lambda start: start())"),
        ("text.getvalue()", "write()"),
    ],
)
def test_items_see_what_a_branch_beside_them_changes(project, read, sibling):
    assert run_once(project, BESIDE.format(read, sibling))["output"] == 101


def test_a_loop_too_long_to_see_that_is_refused(project, small_histories):
    body = BESIDE.format("tables[1].n", "tables[1].bump_later(150)")
    error = run_once(project, body, 450)["error"]
    assert (error["code"], "'tables'" in error["message"]) == ("ReplayBroken", True)


def test_an_until_sees_what_a_method_beside_it_changes(project):
    body = """
        tables = [Stats()]
        async def is_ready():
            return tables[0].n
        loading = for_each(tables, lambda table: table.bump_later(150 * 60))
        return (await gather(loading, until(is_ready, every=60, timeout=300 * 60)))[1]
    """
    assert run_once(project, body)["output"] == 1


def test_a_branch_that_edits_its_own_result_does_not_keep_a_loop_in_place(project):
    body = """
        config = {"k": 1}
        async def edit():
            row = await echo({})
            row["x"] = 1
        await gather(for_each(range(count), lambda n: echo(config["k"])), edit())
    """
    assert run_once(project, body)["steps"][0]["items"]["inPlace"] is None


@pytest.mark.parametrize(("waiting", "parallel"), [(0, "count"), (99, "20")])
def test_items_can_wait_for_later_ones(project, waiting, parallel):
    body = f"""
        done = set()
        async def one(n):
            async def is_ready():
                return n != {waiting} or count - 1 in done
            await until(is_ready, every=1, timeout=600)
            done.add(await echo(n))
        await for_each(range(count), one, {parallel})
        return len(done)
    """
    assert run_once(project, body)["output"] == 101


def test_items_that_share_a_counter_all_run_at_once(project):
    body = """
        running = most = 0
        async def one(n):
            nonlocal running, most
            running += 1
            most = max(most, running)
            await echo(n)
            running -= 1
        await for_each(range(count), one, count)
        return most
    """
    assert run_once(project, body)["output"] == 101


@pytest.mark.parametrize(
    ("result", "wanted"),
    [("numbers.get(id(item))", "list(range(count))"), ("list(scattered)", "[list(scattered)] * count")],
)
def test_a_copy_cannot_be_told_from_the_original(project, result, wanted):
    body = f"""
        {SCATTERED}
        items = [Stats(n) for n in range(count)]
        numbers = {{id(item): item.n for item in items}}
        async def one(item):
            return {result}
        return await for_each(items, one) == {wanted}
    """
    assert run_once(project, body)["output"] is True


def test_a_change_of_a_default_that_a_class_holds_is_made_once(project):
    body = """
        Target.remember = lambda *new, kept=[]: kept.extend(new) or kept
        await for_each(range(count), lambda n: echo(len(Target.remember(n))), 1)
        return len(Target.remember())
    """
    assert run_once(project, body, way="replay")["output"] == 101


def test_a_late_change_through_what_a_helper_returns_is_kept(project):
    change = "values = seen(); n == 140 and values.append(n); await echo(n)"
    run = run_once(project, loop_of(change, "len(SEEN)"), count=150)
    assert (run["error"], run["output"]) == (None, 1)
