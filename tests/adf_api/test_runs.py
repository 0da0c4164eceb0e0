"""Creating, reading, querying, recovering and cancelling runs."""

from datetime import timedelta

import pytest
from azure.core.exceptions import HttpResponseError, ResourceNotFoundError

from orchestrators.adf.api import activity_runs, runs
from tests.adf.documents import execute, fail, step, succeed, typed
from tests.adf_api.clients import FACTORY, GROUP, where
from tests.support.hosts import REPOSITORY, write_pipelines
from tests.support.processes import wait_until
from tests.support.receiver import Reply
from tests.support.worker import index_app

CODE = """
    from activities import copy, lookup
    from headrace import Files, Run, Transient, activity, current_step, pipeline, Retry

    @activity(retries=Retry(1, interval=0))
    def flaky() -> dict:
        if current_step().attempt == 1:
            raise Transient("Not yet.", "Busy")
        return {"left_as": "it is"}

    @pipeline
    async def move(run: Run, source: str, tags: list[str] = [], dry: bool = False) -> None:
        await copy(Files(source), Files("out/"))
        await lookup(Files("out/a.csv"))
        await flaky()
"""


def every_page(query, **body):
    pages = [query(**body)]
    while pages[-1].continuation_token and len(pages) < 20:
        pages.append(query(**body, continuationToken=pages[-1].continuation_token))
    return [each for page in pages for each in page.value]


def test_a_code_pipeline_reads_like_adfs(project, folder, serve):
    write_pipelines(project, code=CODE)
    folder.put("in/a.csv", "name\nAda\n")
    api = serve()
    run = api.run("MOVE", parameters={"source": "in/a.csv", "tags": ["x"]})
    assert (run.pipeline_name, run.status, run.is_latest) == ("move", "Succeeded", True)
    assert run.parameters == {"source": "in/a.csv", "tags": '["x"]', "dry": "False"}
    assert (run.invoked_by.invoked_by_type, run.run_group_id) == ("Manual", run.run_id)
    assert abs(run.run_end - run.run_start - timedelta(milliseconds=run.duration_in_ms)) < timedelta(
        milliseconds=2
    )

    copy, lookup, first, second = api.activities(run.run_id).value
    assert (copy.activity_type, copy.output["dataRead"], copy.output["filesWritten"]) == ("Copy", 9, 1)
    assert "copyDuration" in copy.output
    assert lookup.output == {"count": 1, "value": [{"name": "Ada"}]}
    assert (first.status, first.error["errorCode"], first.output) == ("Failed", "Busy", None)
    assert (second.status, second.output) == ("Succeeded", {"left_as": "it is"})
    assert first.activity_run_id != second.activity_run_id

    with pytest.raises(HttpResponseError, match="'source' is required"):
        api.start("move")
    with pytest.raises(ResourceNotFoundError, match="Did you mean 'move'"):
        api.start("mvoe")
    with pytest.raises(ResourceNotFoundError):
        api.activities("no-such-run")


def test_queries_of_runs(serve, monkeypatch):
    monkeypatch.setattr(runs, "IN_A_PAGE", 2)
    monkeypatch.setattr(runs, "MOST_EXAMINED", 3)
    api = serve()
    api.save("Good")
    api.save("Bad", fail("Stop"))
    api.save("Parent", execute("Call", "Good"))
    made = [api.run(name) for name in ("Good", "Bad", "Good", "Bad", "Parent")]

    def names(**query):
        return " ".join(run.pipeline_name for run in every_page(api.runs, **query))

    assert names() == "Good Parent Bad Good Bad Good"
    assert names(orderBy=[{"orderBy": "RunStart", "order": "ASC"}]) == "Good Bad Good Bad Parent Good"
    order = [{"orderBy": "Status", "order": "ASC"}, {"orderBy": "PipelineName", "order": "DESC"}]
    assert names(orderBy=order) == "Bad Bad Parent Good Good Good"
    assert names(filters=[where("PipelineName", "bad", operator="Equals")]) == "Bad Bad"
    assert names(filters=[where("PipelineName", "Bad", "Parent"), where("Status", "Succeeded")]) == "Parent"
    assert names(filters=[where("Status", "Succeeded", operator="NotEquals")]) == "Bad Bad"
    assert names(filters=[where("Status", "TimedOut")]) == ""
    assert names(filters=[where("RunGroupId", made[4].run_id)]) == "Parent"
    assert names(filters=[where("RunStart", made[1].run_start.isoformat())]) == "Bad"
    times = {"lastUpdatedAfter": made[1].last_updated, "lastUpdatedBefore": made[2].last_updated}
    assert names(**{key: moment.isoformat() for key, moment in times.items()}) == "Good Bad"

    child = api.runs().value[0]
    assert (child.invoked_by.pipeline_name, child.invoked_by.pipeline_run_id) == ("Parent", made[4].run_id)
    assert api.activities(made[4].run_id).value[0].output["pipelineRunId"] == child.run_id
    for query, words in [
        ({"filters": [where("Colour", "red")]}, r"'Colour' of 'filters\[0\].operand'"),
        ({"filters": [where("Status", "Failed", operator="Like")]}, "'Like'"),
        ({"lastUpdatedAfter": "yesterday"}, "must be a time"),
        ({"continuationToken": "x"}, "earlier page"),
    ]:
        with pytest.raises(HttpResponseError, match=words):
            api.runs(**query)


def test_queries_of_activity_runs(serve, monkeypatch):
    monkeypatch.setattr(activity_runs, "IN_A_PAGE", 2)
    api = serve()
    loop = step("Each", "ForEach", items="@range(0, 3)", activities=[succeed("Inner")])
    api.save("p", loop, fail("Stop", after="Each"), succeed("Never", after="Stop"))
    run_id = api.run("p").run_id

    def names(**query):
        found = every_page(lambda **body: api.activities(run_id, **body), **query)
        return " ".join(each.activity_name for each in found)

    assert names() == "Each Inner Inner Inner Stop"
    assert names(orderBy=[{"orderBy": "ActivityName", "order": "DESC"}]) == "Stop Inner Inner Inner Each"
    assert names(filters=[where("ActivityType", "IfCondition", operator="NotIn")]) == "Each Stop"
    assert names(filters=[where("Status", "Failed")]) == "Stop"
    assert names(lastUpdatedBefore="2020-01-01T00:00:00Z") == ""


def test_recovery(serve, receiver):
    api = serve()
    calls = [
        step(
            name, "WebActivity", after, url=f"{receiver.url}/{name}@{{pipeline().parameters.n}}", method="GET"
        )
        for name, after in (("a", None), ("b", "a"), ("c", "b"))
    ]
    api.save("p", *calls, parameters=typed(n="Int"))
    api.save("other")
    receiver.answer = lambda request: Reply(400 if request.path == "/c7" else 200)
    first = api.run("p", parameters={"n": 7})
    receiver.answer = lambda _: Reply()

    def again(of=first, **options):
        receiver.requests.clear()
        run = api.run("p", reference_pipeline_run_id=of.run_id, parameters={"n": 8}, **options)
        assert (first.status, run.status, run.run_group_id) == ("Failed", "Succeeded", first.run_id)
        assert [each.run_id for each in api.runs(filters=[where("LatestOnly", "true")]).value] == [run.run_id]
        return "".join(request.path for request in receiver.requests)

    assert again(is_recovery=True, start_from_failure=True) == "/c7"
    with pytest.raises(HttpResponseError, match="repaired already"):
        again(is_recovery=True, start_activity_name="B")
    (repair,) = api.runs(filters=[where("LatestOnly", "true")]).value
    assert again(repair, is_recovery=True, start_from_failure=True, start_activity_name="B") == "/b7/c7"
    assert again(is_recovery=True) == again() == "/a7/b7/c7"
    with pytest.raises(HttpResponseError, match="no step 'd'"):
        again(is_recovery=True, start_activity_name="d")
    with pytest.raises(HttpResponseError, match="needs both"):
        again(is_recovery=False, start_from_failure=True)
    with pytest.raises(HttpResponseError, match="needs both"):
        api.start("p", start_from_failure=True)
    with pytest.raises(HttpResponseError, match="of the pipeline 'p', not of 'other'"):
        api.start("other", reference_pipeline_run_id=first.run_id)


def test_cancel(serve):
    api = serve()
    api.save("Slow", step("Pause", "Wait", waitTimeInSeconds=3600))
    api.save("Parent", execute("Call", "Slow"))
    run_id = api.start("Parent")
    wait_until(lambda: len(api.runs(filters=[where("Status", "InProgress")]).value) == 2, what="both runs")
    assert api.activities(run_id).value[0].activity_run_end is None
    api.adf.pipeline_runs.cancel(GROUP, FACTORY, run_id, is_recursive=True)
    api.host.wait(run_id, 30)
    assert [run.status for run in api.runs().value] == ["Cancelled", "Cancelled"]
    with pytest.raises(HttpResponseError, match="already ended"):
        api.adf.pipeline_runs.cancel(GROUP, FACTORY, run_id)


def test_azure_accepts_the_routes():
    bindings = [binding for function in index_app(REPOSITORY).values() for binding in function]
    routes = [binding for binding in bindings if binding["type"] == "httpTrigger"]
    served = [(each["route"].lower(), method) for each in routes for method in each["methods"]]
    assert len(set(served)) == len(served), "Azure refuses equal routes that have a method in common."
    levels = {each["authLevel"]: each["methods"] for each in routes if each["route"].startswith("adf")}
    assert levels == {"FUNCTION": ["GET", "POST"], "ADMIN": ["PUT", "PATCH", "DELETE"]}
