"""Writes a planned pipeline into a project, as Python or as ADF's JSON."""

import json
import re

from tests.adf import documents
from tests.adf.documents import GitFolder, expression, reference, step, typed
from tests.engine import rerun_generator as planned
from tests.engine.properties import indented
from tests.support.hosts import write_pipelines

_OWN_ACTIVITY = """\
import os
from pathlib import Path

from headrace import activity


@activity
def add_line(path, line):
    file = Path(os.environ["HEADRACE_PROJECT"], ".headrace/storage", path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text((file.read_text() if file.exists() else "id,name\\n") + line + "\\n")
"""
_IMPORTS = """\
from activities import copy, delete, lookup, notify, sql
from headrace import Fail, Files, Retry, Sql, StepFailed, for_each, gather, pipeline
from pipelines._own import add_line"""
_DATABASE = {"linkedServiceName": reference("Db", "LinkedService")}
_IN_JSON = {
    "day": "pipeline().parameters.day",
    "item": "item().name",
    "run.id": "pipeline().RunId",
    "run.new_id()": "guid()",
    "run.now.timestamp()": "ticks(utcnow())",
}


def write_plan(project, plan):
    """Gives the source, for a failure to show."""
    return (_Json(project) if plan.is_json else _Python(project)).write(plan)


def _is_query(source):
    return source.startswith("select ")


def _is_table(sink):
    return "/" not in sink


class _Python:
    def __init__(self, project):
        self.project = project
        self.pipelines = []

    def write(self, plan):
        start = ["batch, began = str(run.new_id()), run.now.timestamp()"]
        self.pipeline(f"{plan.name}(run, day: int)", plan.retries, start + self.lines(plan.steps))
        source = "\n\n\n".join([_IMPORTS, *self.pipelines]) + "\n"
        write_pipelines(self.project, _own=_OWN_ACTIVITY, **{plan.name: source})
        return source

    def pipeline(self, signature, retries, lines):
        options = "(retries=Retry(1, interval=0, any_error=True))" if retries else ""
        self.pipelines.append("\n".join([f"@pipeline{options}", f"async def {signature}:", *indented(lines)]))

    def block(self, heading, steps):
        return [heading, *indented(self.lines(steps))]

    def lines(self, steps):
        return [line for each in steps for line in self.lines_of(each)]

    def lines_of(self, node):
        def call(activity, *arguments):
            return f"await {activity}.options(name={node.name!r})({', '.join(arguments)})"

        def text(template):
            return f'f"{template}"' if "{" in template else f'"{template}"'

        match node:
            case planned.Copy(_, source, sink, mode, stamp, move):
                options = [f"mode={mode!r}"] * (mode != "append") + ["keys=['id']"] * (mode == "upsert")
                options += [f"add_columns={{'stamp': {text(stamp)}}}"] if stamp else ["move=True"] * move
                source = f"Sql(query={text(source)})" if _is_query(source) else f"Files({text(source)})"
                sink = f"Sql(table={text(sink)})" if _is_table(sink) else f"Files({text(sink)})"
                return [call("copy", source, sink, *options)]
            case planned.Statement(_, statement):
                return [call("sql", text(statement))]
            case planned.Delete(_, path):
                return [call("delete", f"Files({text(path)})")]
            case planned.AddLine(_, path, line):
                return [call("add_line", text(path), text(line))]
            case planned.Notify():
                return [call("notify", '"team@example.com"', '"Look"', text("at the run {run.id}"))]
            case planned.Each(name, query, body, parallel, then):
                return [
                    *self.block(f"async def {name}(item):", body),
                    f"rows = {call('lookup', f'Sql(query={text(query)})')}",
                    f"count = len(await for_each([row['name'] for row in rows], {name}, {parallel}))",
                    *self.lines(then),
                ]
            case planned.Gather(name, (left, right)):
                return [
                    *self.block(f"async def {name}_left():", left),
                    *self.block(f"async def {name}_right():", right),
                    f"await gather({name}_left(), {name}_right())",
                ]
            case planned.Child(name, body, retries):
                self.pipeline(f"{name}(run, day: int, batch: str, began: float)", retries, self.lines(body))
                return [f"await {name}(day, batch, began)"]
            case planned.Fallback(first, second):
                return [*self.block("try:", [first]), *self.block("except StepFailed:", [second])]
            case planned.Handled(_, body, handler, always=True):
                return [*self.block("try:", body), *self.block("finally:", handler)]
            case planned.Handled(_, body, handler):
                return [*self.block("try:", body), *self.block("except StepFailed:", handler), "    raise"]
            case planned.Collected(name, parts):
                caught = ["except (StepFailed, Fail) as failure:", f"    {name}.append(failure.code)"]
                tries = [line for part in parts for line in (*self.block("try:", part), *caught)]
                return [f"{name} = []", *tries, f"if {name}:", f"    raise Fail(str({name}), 'SomeFailed')"]


class _Json:
    def __init__(self, project):
        self.folder = GitFolder(project)
        self.sources = []
        self.places = {}

    def write(self, plan):
        self.folder.service(
            "Blobs", "AzureBlobStorage", serviceEndpoint="https://example.blob.core.windows.net"
        )
        self.folder.service("Db", "AzureSqlDatabase", connectionString="Data Source=127.0.0.1")
        parts = ("container", "folderPath", "fileName")
        for name, used in (("File", parts), ("Folder", parts[:2])):
            location = {"type": "AzureBlobStorageLocation"} | {
                part: expression(f"@dataset().{part}") for part in used
            }
            beside = {"parameters": typed(**dict.fromkeys(used, "string"))}
            self.folder.dataset(
                name, "DelimitedText", "Blobs", beside, location=location, firstRowAsHeader=True
            )
        beside = {"parameters": typed(name="string")}
        self.folder.dataset("Table", "AzureSqlTable", "Db", beside, table=expression("@dataset().name"))
        start = [
            documents.set_to("batch", "batch", expression("@guid()")),
            documents.set_to("began", "began", expression("@string(ticks(utcnow()))"), "batch"),
        ]
        variables = typed(batch="String", began="String")
        self.pipeline(plan.name, plan.steps, start, "variables('{}')", typed(day="int"), variables)
        return "\n".join(self.sources)

    def pipeline(self, name, steps, start, place, parameters, variables):
        outer = self.places
        self.places = _IN_JSON | {each: place.format(each) for each in ("batch", "began")}
        activities = [*start]
        last = self.chain(steps, {each["name"]: "Succeeded" for each in start[-1:]}, activities)
        # ADF judges a run by its last activities. This one is skipped, and so fails it, after any failure.
        activities.append(documents.succeed("End", last))
        self.places = outer
        self.folder.pipeline(name, *activities, parameters=parameters, variables=variables)
        self.sources += [f"{name}:", *(f"  {json.dumps(each)}" for each in activities)]

    def text(self, template):
        filled = re.sub(r"{(.*?)}", lambda found: f"@{{{self.places[found[1]]}}}", template)
        return filled if filled == template else expression(filled)

    def dataset(self, place):
        if _is_query(place) or _is_table(place):
            return reference("Table", name="source" if _is_query(place) else place)
        container, *folders, file = place.split("/")
        parts = {"container": container, "folderPath": "/".join(folders), "fileName": file}
        return reference("File" if file else "Folder", **{k: self.text(v) for k, v in parts.items() if v})

    def chain(self, steps, after, activities):
        """Add the steps' activities, and give the arrows that whatever follows them has to wait for."""
        for node in steps:
            after = self.add(node, after, activities)
        return after

    def as_one(self, name, steps, after, activities):
        """Add a single activity for the steps, and give its name."""
        if len(steps) == 1 and not getattr(steps[0], "move", False):
            self.add(steps[0], after, activities)
        else:
            self.chain(steps, {}, inner := [])
            activities.append(step(name, "IfCondition", after, expression=True, ifTrueActivities=inner))
        return activities[-1]["name"]

    def add(self, node, after, activities):
        match node:
            case planned.Copy(name, source, sink, mode, stamp, move):
                read = {"sqlReaderQuery": self.text(source)} if _is_query(source) else {}
                read |= {"additionalColumns": [{"name": "stamp", "value": self.text(stamp)}]} if stamp else {}
                write = {
                    "append": {},
                    "replace": {"preCopyScript": f"TRUNCATE TABLE {sink}"},
                    "upsert": {"writeBehavior": "upsert", "upsertSettings": {"keys": ["id"]}},
                }[mode]
                ends = self.dataset(source), self.dataset(sink)
                activities.append(documents.copy(name, *ends, after, read, write))
                if move:  # As ADF's own template for a move does it.
                    activities.append(step(f"{name} delete", "Delete", name, dataset=ends[0]))
            case planned.Statement(name, text):
                scripts = [{"type": "NonQuery", "text": self.text(text)}]
                activities.append(step(name, "Script", after, _DATABASE, scripts=scripts))
            case planned.Delete(name, path):
                activities.append(step(name, "Delete", after, dataset=self.dataset(path)))
            case planned.Each(name, query, body, parallel, then):
                source = {"sqlReaderQuery": self.text(query)}
                rows = {"dataset": self.dataset(query), "source": source, "firstRowOnly": False}
                self.chain(body, {}, inner := [])
                items = expression(f"@activity('{name}').output.value")
                loop = {"items": items, "isSequential": parallel == 1, "activities": inner}
                activities += [
                    step(name, "Lookup", after, **rows),
                    step(f"{name} loop", "ForEach", name, **loop),
                ]
                self.places["count"] = f"activity('{name}').output.count"
                return self.chain(then, {f"{name} loop": "Succeeded"}, activities)
            case planned.Gather(_, (left, right)):
                return self.chain(left, after, activities) | self.chain(right, after, activities)
            case planned.Child(name, body):
                parameters = typed(day="int", batch="string", began="string")
                self.pipeline(name, body, [], "pipeline().parameters.{}", parameters, {})
                given = {each: expression(f"@{self.places[each]}") for each in parameters}
                activities.append(documents.execute(name, name, after, **given))
            case planned.Fallback(first, second):
                self.add(first, after, activities)
                return self.add(second, {first.name: "Failed"}, activities)
            case planned.Handled(name, body, handler, always):
                tried = self.as_one(name, body, after, activities)
                handled = self.chain(handler, {tried: "Completed" if always else "Failed"}, activities)
                return {tried: "Succeeded"} | (handled if always else {})
            case planned.Collected(name, parts):
                names = []
                for index, part in enumerate(parts):
                    names.append(self.as_one(f"{name} part {index}", part, after, activities))
                    after = {names[-1]: "Completed"}
                return dict.fromkeys(names, "Succeeded")
        return {activities[-1]["name"]: "Succeeded"}
