"""A project with one pipeline, three files and two tables, for trying reruns in."""

import sqlite3
import textwrap
from contextlib import closing

import pytest

from headrace.engine.authoring.loading import forget_project
from headrace.engine.reruns.questions import NeedsChoice
from headrace.runs import control
from tests.support.hosts import open_host, write_pipelines

HEADER = """\
import logging, sqlite3, os
from datetime import timedelta
from activities import copy, delete, get_metadata, lookup, notify, sql
from headrace import *

LATE = Files("in/late.csv")
calls = []

def load(name, table="t", **options):
    return copy(Files(f"in/{name}.csv"), Sql(table=table), create=True, **options)

@activity
def wipe():
    with sqlite3.connect(os.path.join(os.environ["HEADRACE_PROJECT"], ".headrace/sql.db")) as database:
        database.execute("delete from t")

@activity
def tell():
    logging.getLogger(__name__).error("The load failed.")

@activity
def count_call(name):
    calls.append(name)

"""


class World:
    def __init__(self, project):
        self.project = project
        for name in "abc":
            self.put(name, name)
        self.rows("create table t (id)")
        self.rows("create table log (text)")

    def put(self, name, *ids):
        (folder := self.project / ".headrace/storage/in").mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.csv").write_text("\n".join(["id", *ids, ""]))

    def rows(self, query="select id from t order by id"):
        with closing(sqlite3.connect(self.project / ".headrace/sql.db", autocommit=True)) as database:
            return [row[0] for row in database.execute(query)]

    def write(self, body, options="", beside="", parameter="str"):
        code = textwrap.indent(textwrap.dedent(body), "    ")
        definition = f"@pipeline({options})\nasync def p(run: Run, name: {parameter} = 'a'):\n{code}\n"
        write_pipelines(self.project, p=f"{HEADER}{textwrap.dedent(beside)}\n{definition}")
        forget_project()

    def run(self, **parameters):
        with open_host(self.project) as host:
            host.dispatcher.skip_time = True
            return host.run("p", parameters)

    def fail(self, body, **definition):
        self.write(body, **definition)
        run = self.run()
        assert run["status"] == "Failed", run
        self.put("late", "late")
        return run

    def rerun(self, run, **how):
        with open_host(self.project, "replay") as host:
            return host.wait(control.rerun(host.client, run["runId"], **how))

    def repaired(self, run, **how):
        again = self.rerun(run, **how)
        assert again["error"] is None
        return again

    def question(self, run, **how):
        with pytest.raises(NeedsChoice) as refusal:
            self.rerun(run, **how)
        return refusal.value.questions[0]
