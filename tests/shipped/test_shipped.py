"""The shipped pipelines, on Azurite, PostgreSQL and SQLite, with a loopback receiver for their messages."""

import json
import os
import re
import uuid
from contextlib import suppress

import pytest
import requests
from azure.core.exceptions import ResourceExistsError
from click.testing import CliRunner

from headrace.cli import main
from headrace.local.serving import serving
from tests.support import databases
from tests.support.hosts import REPOSITORY, open_host, write_pipelines
from tests.support.receiver import Reply

TWENTY_BYTES = b"John,Doe\r\nJane,Doe\r\n"
COPY = {"source": "adfv2branch/input", "sink": "adfv2branch/output", "receiver": "ops@example.com"}


@pytest.fixture
def host(project, azurite, receiver):
    urls = {f"notify_{kind}": f"{receiver.url}/{kind}" for kind in ("success", "failure", "email")}
    with open_host(project, "replay", storage=azurite.connection_string, **urls) as host:
        yield host


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    yield from databases.use_database(request.param, request)


def upload(azurite, path, content):
    container, _, name = path.partition("/")
    with suppress(ResourceExistsError):
        azurite.blobs().create_container(container)
    azurite.blobs().get_blob_client(container, name).upload_blob(content, overwrite=True)


def status_body(message):
    return {
        "message": message,
        "dataFactoryName": "headrace",
        "pipelineName": "branch_copy",
        "receiver": "ops@example.com",
    }


def test_branch_copy_over_http_sends_the_exact_body(host, azurite, receiver):
    upload(azurite, "adfv2branch/input/input.txt", TWENTY_BYTES)
    with serving(host, port=0) as url:
        started = requests.post(f"{url}/api/pipelines/branch_copy/runs", json=COPY)
        host.wait(started.json()["runId"])
        run = requests.get(started.headers["Location"]).json()
    copied = run["steps"][0]["output"]
    assert (run["status"], copied["data_read"], copied["data_written"]) == ("Succeeded", 20, 20)
    assert min(copied["duration"], copied["throughput"]) > 0
    assert [(sent.path, sent.json) for sent in receiver.requests] == [("/success", status_body("20"))]
    named = host.run("branch_copy", {**COPY, "name_by_run_id": True})
    for name in ("input.txt", f"{named['runId']}.txt"):
        assert (
            azurite.blobs().get_blob_client("adfv2branch", f"output/{name}").download_blob().readall()
            == TWENTY_BYTES
        )


def test_branch_copy_reports_a_missing_folder_and_fails(host, receiver):
    run = host.run("branch_copy", {**COPY, "source": "adfv2branch/nowhere"})
    assert (run["status"], run["error"]["step"]) == ("Failed", "copy")
    assert "adfv2branch/nowhere" in run["error"]["message"]
    assert [(sent.path, sent.json) for sent in receiver.requests] == [
        ("/failure", status_body(run["error"]["message"]))
    ]


def test_a_child_logs_the_table_name(host, database):
    assert host.run("log_table", {"table": "Orders"})["error"]["step"] == "log_exception"
    page = (REPOSITORY / "docs/reference/examples.md").read_text(encoding="utf-8")
    dialect = {"sqlite": "SQLite", "postgres": "PostgreSQL"}[database]
    databases.run(re.search(rf"```sql\n-- {dialect}\n(.*?)```", page, re.DOTALL)[1])
    child_id = host.run("log_table", {"table": "O'Rders; --"})["output"]
    ((table, run_id, pipeline, logged_at),) = databases.select("select * from ExceptionLogs")
    assert (table, run_id, pipeline) == ("O'Rders; --", child_id, "log_exception")
    assert str(logged_at)[:10] == host.show(child_id)["startTime"][:10]


def test_load_csv_loads_rows_and_sends_nothing(host, azurite, receiver, database):
    upload(azurite, "loads/orders.csv", b"Id,Customer\n1,North Mill\n2,Old Weir\n")
    databases.run("create table Orders (Id integer, Customer text)")
    assert host.run("load_csv", {"source": "loads/orders.csv", "table": "Orders"})["output"] == 2
    assert databases.select("select * from Orders order by 1") == [(1, "North Mill"), (2, "Old Weir")]
    assert receiver.requests == []


@pytest.mark.parametrize("store", ["sql", "table"])
def test_a_failed_load_tells_every_recipient_that_can_be_told(host, azurite, receiver, store):
    upload(azurite, "loads/orders.csv", b"Id,Customer\n1,North Mill\n")
    addresses = ["a@example.com", "bad@example.com", "c@example.com"]
    if store == "sql":
        databases.load({"EmailAddress": addresses}, "EmailRecipients", create=True)
    else:
        table = azurite.tables().create_table_if_not_exists("EmailRecipients")
        for address in addresses:
            table.upsert_entity({"PartitionKey": "all", "RowKey": address, "EmailAddress": address})
    receiver.answer = lambda request: Reply(400 if request.json["emailAddress"].startswith("bad") else 202)
    run = host.run("load_csv", {"source": "loads/orders.csv", "table": "Wrong", "recipients_in": store})
    problem = run["steps"][0]["error"]["message"]
    assert "'Wrong'" in problem
    assert (run["status"], run["error"]["step"]) == ("Failed", "copy")
    assert run["error"]["message"].startswith(problem)
    expected = [
        {"emailAddress": address, "subject": "load_csv failed", "messageBody": problem}
        for address in addresses
    ]
    assert (
        sorted((sent.json for sent in receiver.requests), key=lambda body: body["emailAddress"]) == expected
    )


def test_file_check_names_the_missing_file(host, azurite):
    upload(azurite, "dev/temp/other.xlsx", b"x")
    error = host.run("file_check")["error"]
    assert (error["code"], error["message"]) == (
        "500",
        "The file 'Azure File 1.xlsx' is missing from dev/temp.",
    )
    assert host.run("file_check", {"name": "other.xlsx"})["output"] == 1


def test_the_tour_calls_a_function_with_its_key(host, azurite, receiver):
    os.environ["FUNCTION_KEY"] = key = uuid.uuid4().hex
    for name in ("a.txt", "b.csv"):
        upload(azurite, f"tour/in/{name}", b"x")
    run = host.run("tour", {"folder": "tour/in", "function_url": f"{receiver.url}/api/next"})
    (called,) = receiver.requests
    assert (run["output"], called.json, called.headers["x-functions-key"]) == (
        ["a.txt"],
        {"files": ["a.txt"]},
        key,
    )
    assert key not in json.dumps(run)
    assert host.run("tour", {"folder": "tour/empty", "patience": 0.2})["error"]["code"] == "TimedOut"


def test_the_demo_leaves_a_projects_own_connections_alone(project, receiver):
    write_pipelines(project, mine="from headrace import pipeline\n@pipeline\nasync def mine(run): ...")
    os.environ.update(NOTIFY=receiver.url, STORAGE="file:production")
    result = CliRunner().invoke(main, ["demo", "--project", str(project)])
    assert result.exit_code == 0, result.output
    for expected in ("20 bytes read, 20 written", '"message": "20"', "on-call@example.com", "headrace serve"):
        assert expected in result.output
    assert (receiver.requests, (project / "production").exists()) == ([], False)
