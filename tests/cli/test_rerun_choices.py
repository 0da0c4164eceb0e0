"""`rerun --dry-run`, `--allow` and a refusal, which act alike on a project and on an app at --url."""

import shlex

import pytest

from tests.cli.conftest import Cli
from tests.support.hosts import write_pipelines
from tests.support.receiver import Reply

STAGED = """
from activities import sql
from headrace import Run, pipeline
from pipelines.jobs import work

@pipeline
async def staged(run: Run) -> int:
    await sql("create table if not exists staging (id integer)")
    try:
        await sql.options(name="Fill it")("insert into staging values (1), (2)")
        await work("check")
        return (await sql("select count(*) from staging")).value
    finally:
        await sql("delete from staging")
"""


@pytest.fixture
def jobs(jobs):
    write_pipelines(jobs, staged=STAGED)
    return jobs


def failed(app, jobs, pipeline, label):
    (jobs / f"broken-{label}").touch()
    run_id = app.json("run", pipeline, exits=1)["runId"]
    (jobs / f"broken-{label}").unlink()
    return run_id


def commands(output):
    return [shlex.split(line)[1:] for line in output.splitlines() if line.startswith("    headrace ")]


def test_a_dry_run_lists_what_would_run_again_and_starts_nothing(app, jobs):
    run_id = failed(app, jobs, "three", "b")
    summary, _, heading, row = app("rerun", run_id, "--dry-run").stdout.splitlines()
    assert summary == f"A rerun of {run_id} would reuse 1 step, run 1 again, and then go on."
    preview = app.json("rerun", run_id, "--dry-run")
    assert row.split()[:4] == [run_id[:8], "000002", "step", "b"]
    assert row[heading.index("Why") :] == preview["steps"][0]["reason"]
    assert app.json("rerun", run_id, "--dry-run", "--all")["reused"] == 0
    assert len(app.json("runs")["runs"]) == 1


def test_a_refusal_prints_each_choice_as_a_command_that_works(app, jobs):
    run_id = failed(app, jobs, "staged", "check")
    refusal, error = app.error("rerun", run_id), app.json("rerun", run_id, exits=2)["error"]
    choices = [choice for question in error["questions"] for choice in question["choices"]]
    assert (error["code"], len(commands(refusal))) == ("RerunNeedsChoice", len(choices))
    assert all(choice["label"] in refusal for choice in choices)
    assert commands(app("rerun", run_id, "--dry-run").stdout) == commands(refusal)
    assert len(app.json("runs")["runs"]) == 1
    assert Cli().json(*next(words for words in commands(refusal) if "keep" not in words))["output"] == 2


def test_allow_can_be_repeated_and_takes_only_its_kinds(app, jobs):
    run_id = failed(app, jobs, "staged", "check")
    assert "'repeat', 'keep'" in app.error("rerun", run_id, "--allow", "anything")
    assert app.json("rerun", run_id, "--allow", "keep", "--allow", "overwrite")["output"] == 0


def test_a_long_preview_is_cut_and_its_text_cannot_steer_the_terminal(receiver):
    step = {"runId": "r1", "position": "000001", "name": "a\x1b[2J", "type": "x", "item": 7, "reason": "b\nc"}
    choice = {"label": "Go\x07.", "runId": "r0", "fromStep": "Load it", "reuse": True, "allow": ["repeat"]}
    question = {"kind": "repeat", "message": "So\x1b?", "choices": [choice]}
    preview = {"rerunOf": "r1", "reused": 0, "again": 1201, "steps": [step], "questions": [question]}
    receiver.answer = lambda _: Reply(200, preview)
    output = Cli("--url", receiver.url)("rerun", "r1", "--dry-run").stdout
    assert "a [2J [7]  b c\nAnd 1,200 more." in output
    assert output.replace("\n", "").isprintable()
    assert commands(output) == [
        ["rerun", "r0", "--from", "Load it", "--allow", "repeat", "--url", receiver.url]
    ]
