"""Several processes on one project, and processes that die."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter

import pytest

from headrace.runs import control
from headrace.state import records, state
from tests.support.hosts import HEADRACE, child_environment, open_host, write_pipelines
from tests.support.processes import kill_tree, spawn, wait_until

SOURCE = """
    import os, time
    from pathlib import Path
    from headrace import activity, for_each, pipeline, sleep

    HERE = Path(__file__).parent.parent

    @activity
    def mark(name):
        with open(HERE / "marks", "a") as marks:
            marks.write(f"{name}\\n")
        while name == "gate" and not (HERE / "open").exists():
            time.sleep(0.01)
        return name

    @pipeline
    async def child(run):
        await sleep(0.01)
        return await mark("gate")

    @pipeline
    async def gated(run):
        await for_each(range(120), mark)
        return [await child(), await mark("last")]
"""


@pytest.fixture(autouse=True)
def _pipelines(project):
    write_pipelines(project, gated=SOURCE)


@pytest.fixture
def headrace(project):
    started = []

    def start(*arguments, **settings):
        command = [*HEADRACE, *arguments, "--project", str(project)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(spawn(command, env=child_environment(**settings), **pipes))
        return started[-1]

    yield start
    for process in started:
        kill_tree(process)
        process.communicate()


def marks(project):
    return Counter((project / "marks").read_text().split()) if (project / "marks").exists() else Counter()


def top_run():
    summaries = (records.decode_summary(entry.body) for entry in state().scan(records.INDEX))
    return next(summary for summary in summaries if summary.parent is None)


@pytest.mark.parametrize("replay", ["", "always"])
def test_serve_finishes_a_killed_run_and_repeats_no_finished_step(project, headrace, replay):
    running = headrace("run", "gated", HEADRACE_REPLAY=replay)
    wait_until(lambda: marks(project)["gate"])
    kill_tree(running)
    (project / "open").touch()
    headrace("serve", "--port", "0", HEADRACE_REPLAY=replay)
    wait_until(lambda: top_run().status == "Succeeded")
    assert marks(project) == Counter([*map(str, range(120)), "gate", "gate", "last"])


def test_serve_leaves_a_live_processs_run_alone(project, headrace):
    running = headrace("run", "gated", "--json")
    wait_until(lambda: marks(project)["gate"])
    with open_host(project) as host:
        assert host.adopt() == 0
        (project / "open").touch()
        assert host.wait(top_run().id)["status"] == "Succeeded"
    assert (json.loads(running.stdout.read())["output"], running.wait()) == (["gate", "last"], 0)
    assert set(marks(project).values()) == {1}


def test_a_cancel_reaches_another_process(project, headrace):
    running = headrace("run", "gated")
    wait_until(lambda: marks(project)["gate"])
    with open_host(project) as host:
        control.cancel_run(host.client, top_run().id)
        assert host.wait(top_run().id)["status"] == "Cancelled"
    (project / "open").touch()
    assert (running.wait(), marks(project)["last"]) == (1, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows sends Ctrl-C only to a whole console.")
def test_ctrl_c_lets_the_running_step_finish_and_keeps_its_result(project, headrace):
    running = headrace("run", "gated")
    wait_until(lambda: marks(project)["gate"])
    os.kill(running.pid, signal.SIGINT)
    assert "resumes" in running.stderr.readline() + running.stderr.readline()
    (project / "open").touch()
    assert (running.wait(), "Traceback" in running.stderr.read()) == (130, False)
    with open_host(project) as host:
        host.adopt()
        assert host.wait(top_run().id)["status"] == "Succeeded"
    assert set(marks(project).values()) == {1}
