"""`headrace demo`."""

import json
import logging
import os
import secrets
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click
from werkzeug import Request, Response
from werkzeug.serving import make_server

from headrace.cli import common, text
from headrace.engine.authoring.project import current_project
from headrace.local import LocalHost

_FILES = {
    "adfv2branch/input/input.txt": b"John,Doe\r\nJane,Doe\r\n",
    "demo/orders.csv": b"Id,Customer,Amount\n1,North Mill,120.50\n2,Old Weir,80.00\n3,Sluice & Co,42.25\n",
    "dev/temp/notes.txt": b"The workbook has not arrived.\n",
}
_TABLES = """
CREATE TABLE IF NOT EXISTS ExceptionLogs (TableName TEXT, RunId TEXT, PipelineName TEXT, LoggedAt TEXT);
CREATE TABLE IF NOT EXISTS EmailRecipients AS
    SELECT 'data-team@example.com' AS EmailAddress UNION ALL SELECT 'on-call@example.com';
CREATE TABLE IF NOT EXISTS DemoOrders (Id INTEGER, Customer TEXT, Amount NUMERIC);
"""
_COPY = {"source": "adfv2branch/input", "sink": "adfv2branch/output", "receiver": "ops@example.com"}
_ORDERS = {"source": "demo/orders.csv", "table": "DemoOrders"}

type Scene = tuple[str, str, dict[str, str], str]


def _scenes(function_url: str) -> list[Scene]:
    """A title, the pipeline, its parameters, and how it is meant to end."""
    return [
        ("Copy a folder and say so", "branch_copy", _COPY, "Succeeded"),
        (
            "The same from a folder that is missing",
            "branch_copy",
            {**_COPY, "source": "nowhere/input"},
            "Failed",
        ),
        ("Have a child run write a log row", "log_table", {"table": "DemoOrders"}, "Succeeded"),
        ("Load a CSV file into SQL", "load_csv", _ORDERS, "Succeeded"),
        (
            "The same into a wrong table, and tell everyone",
            "load_csv",
            {**_ORDERS, "table": "DemoOrdrs"},
            "Failed",
        ),
        ("Check for a file that has not arrived", "file_check", {}, "Failed"),
        (
            "Filter, branch, poll, wait and call a function",
            "tour",
            {"function_url": function_url},
            "Succeeded",
        ),
    ]


@click.command()
@common.project_option
@common.json_option
@common.reports_errors
def demo(project: Path, as_json: bool) -> None:
    """Run the shipped pipelines on sample data, and show what moved and what was sent.

    It uses only the project's .headrace folder, whatever connections are set.
    """
    common.show_log({"headrace": logging.CRITICAL, "werkzeug": logging.ERROR})
    project = _project_with_shipped_pipelines(project)
    local = project.resolve() / ".headrace"
    key = secrets.token_hex(16)
    runs, as_meant = [], True
    with (
        LocalHost(project, {**_local_connections(local), "function_key": key}) as host,
        _function(key) as url,
    ):
        _write_samples(local)
        for title, pipeline, parameters, meant in _scenes(url):
            earlier = set(local.glob("outbox/*.json"))
            run = host.run(pipeline, parameters)
            run["sent"] = [
                json.loads(path.read_bytes()) for path in sorted(set(local.glob("outbox/*.json")) - earlier)
            ]
            runs.append(run)
            as_meant = as_meant and run["status"] == meant
            if not as_json:
                _show(host, title + (" (fails on purpose)" if meant == "Failed" else ""), run)
    if as_json:
        common.print_json({"runs": runs})
    else:
        _say_what_is_next(project, runs[0]["runId"])
    sys.exit(0 if as_meant else common.FAILED)


def _project_with_shipped_pipelines(project: Path) -> Path:
    """A project with pipelines of its own serves only those, so the demo then gets a folder inside it."""
    project.mkdir(parents=True, exist_ok=True)
    with LocalHost(project, {"HEADRACE_STATE": "sqlite"}):
        if any(pipeline.place.startswith("orchestrators/") for pipeline in current_project().pipelines()):
            return project
    (project / ".headrace/demo").mkdir(exist_ok=True)
    return project / ".headrace/demo"


def _local_connections(local: Path) -> dict[str, str]:
    outboxes = dict.fromkeys(
        ("notify", "notify_success", "notify_failure", "notify_email"), (local / "outbox").as_uri()
    )
    stores = {"storage": (local / "storage").as_uri(), "sql": f"sqlite:///{local / 'sql.db'}"}
    return {**outboxes, **stores, "HEADRACE_STATE": "sqlite", "HEADRACE_OFFLINE": "1", "HEADRACE_ALERT": ""}


def _write_samples(local: Path) -> None:
    for name, content in _FILES.items():
        path = local / "storage" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.write_bytes(content)
    with closing(sqlite3.connect(local / "sql.db")) as database:
        database.executescript(_TABLES)


@contextmanager
def _function(key: str) -> Iterator[str]:
    """Stands in for the other Azure Function that the tour calls."""

    @Request.application
    def answer(request: Request) -> Response:
        if request.headers.get("x-functions-key") != key:
            return Response(status=401)
        return Response(json.dumps({"received": request.get_json()["files"]}), mimetype="application/json")

    server = make_server("127.0.0.1", 0, answer)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}/api/receive"
    finally:
        server.shutdown()


def _show(host: LocalHost, title: str, run: dict[str, Any]) -> None:
    click.secho(f"\n{title}", bold=True)
    _show_steps(host, run, indent=0)
    for message in run["sent"]:
        click.echo(f"  {'Sent':<10} {text.one_line(json.dumps(message['body'], ensure_ascii=False))}")
    click.echo(f"  {text.outcome_line({**run, 'error': None})}")


def _show_steps(host: LocalHost, run: dict[str, Any], indent: int) -> None:
    for step in run["steps"]:
        click.echo(text.step_line(step, indent))
        if step["childRunId"]:
            _show_steps(host, host.show(step["childRunId"]), indent + 1)


def _say_what_is_next(project: Path, run_id: str) -> None:
    click.echo(
        f"\nThe files are in {project / '.headrace/storage'}, the tables in {project / '.headrace/sql.db'}"
    )
    click.echo(f"and the messages in {project / '.headrace/outbox'}.")
    click.secho("\nNext", bold=True)
    through_uv = "uv run " if "UV_RUN_RECURSION_DEPTH" in os.environ else ""  # Then it is not on PATH.
    for purpose, command in (
        ("See these runs in a browser", common.command_line(project, "serve")),
        ("See one in full", common.command_line(project, "show", run_id)),
        (
            "Run a pipeline yourself",
            common.command_line(project, "run", "file_check", "-p", "name=notes.txt"),
        ),
        ("Start a project of your own", "headrace init my-pipelines"),
    ):
        click.echo(f"  {purpose:<29} {through_uv}{command}")
