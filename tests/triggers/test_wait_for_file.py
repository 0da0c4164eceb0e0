import sys

import pytest

from activities.wait_for_file import Wanted, look_for_file
from headrace import Files
from headrace.core import clock
from tests.support.hosts import open_host, write_pipelines
from tests.support.processes import wait_until

PIPELINES = """
    from datetime import timedelta
    from activities import wait_for_file
    from headrace import Files, Run, pipeline

    @pipeline
    async def wait(run: Run, seconds: float, every: float | None = None):
        found = await wait_for_file(Files("inbox/a.csv"), run.now + timedelta(seconds=seconds), every=every)
        return found.size
"""


@pytest.mark.parametrize("way", ["warm", "replay"])
def test_it_ends_when_the_file_comes(project, drop, way):
    write_pipelines(project, waits=PIPELINES)
    with open_host(project, way) as host:
        run_id = host.start("wait", {"seconds": 60, "every": 0.1})
        wait_until(lambda: "looks" in str(host.show(run_id)))
        drop("inbox/a.csv", "abc")
        assert host.wait(run_id, 20)["output"] == 3
        assert host.run("wait", {"seconds": -5}, 20)["output"] == 3


def test_it_times_out_at_the_deadline_and_leaves_a_short_record(project):
    write_pipelines(project, waits=PIPELINES)
    with open_host(project) as host:
        host.dispatcher.skip_time = True
        began = clock.seconds()
        run = host.run("wait", {"seconds": 7200}, 30)
    assert 7200 <= clock.seconds() - began < 7230
    assert run["steps"][0]["status"] == "TimedOut"
    assert "inbox/a.csv does not exist" in run["error"]["message"]
    assert len(run["steps"]) <= 2


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS waits for the file to be quiet")
@pytest.mark.parametrize(
    ("path", "size", "empty", "lacks"),
    [
        ("inbox/a.csv", 3, None, None),
        ("inbox/a.csv", 4, None, "is smaller than 4 bytes"),
        ("inbox/*.csv", 3, None, None),
        ("inbox/*.txt", 0, None, "has no match"),
        ("inbox/*.txt", 0, True, None),
        ("inbox", 0, False, None),
        ("inbox", 0, True, "still holds something"),
        ("inbox/none", 0, None, None),
        ("inbox/none", 0, True, None),
        ("inbox/none", 0, False, "is still empty"),
        ("inbox/missing", 0, True, "does not exist"),
        ("inbox/open.dat", 0, None, "is still being written"),
    ],
)
def test_what_counts_as_there(drop, path, size, empty, lacks):
    (drop("inbox/a.csv", "abc").parent / "none").mkdir()
    with drop("inbox/open.dat").open("a"):
        found = look_for_file.function(Wanted(Files(path), size, empty))
    assert (found if isinstance(found, str) else None) == lacks
