import re
import threading
import time

import pytest

from headrace.core.errors import Fail
from headrace.runs import control
from tests.adf.documents import (
    append,
    execute,
    expression,
    fail,
    resource,
    returned,
    returns,
    set_to,
    statuses,
    step,
    steps,
    succeed,
    typed,
    write,
)
from tests.support.hosts import WAYS, open_host, write_pipelines
from tests.support.receiver import Reply

SHAPES = {
    "alone": ([fail("A")], "Failed"),
    "chain": ([fail("A"), succeed("B", "A"), succeed("C", "B")], "Failed"),
    "try-catch": ([fail("A"), succeed("H", {"A": "Failed"})], "Succeeded"),
    "do-if-else": ([fail("A"), succeed("B", "A"), succeed("H", {"A": "Failed"})], "Failed"),
    "do-if-skip-else": (
        [fail("A"), succeed("B", "A"), succeed("H", {"A": "Failed"}), succeed("D", {"B": "Skipped"})],
        "Succeeded",
    ),
    "best-effort": ([succeed("B", {"A": "Completed"}), fail("A")], "Succeeded"),
    "catch-all": ([fail("A"), succeed("B", "A"), succeed("H", {"B": "Failed Skipped"})], "Succeeded"),
    "needs-both": ([fail("A"), succeed("B"), succeed("H", {"A": "Failed", "B": "Failed"})], "Failed"),
    "skipped-is-not-completed": ([fail("A"), succeed("B", "A"), succeed("C", {"B": "Completed"})], "Failed"),
    "empty": ([], "Succeeded"),
}


def test_the_outcome_rule(factory):
    for name, (activities, _) in SHAPES.items():
        factory.pipeline(name, *activities)
    with open_host(factory.project) as host:
        runs = {name: host.run(name) for name in SHAPES}
    assert {name: run["status"] for name, run in runs.items()} == {
        name: it for name, (_, it) in SHAPES.items()
    }
    assert statuses(runs["chain"]) == {"A": "Failed", "B": "Skipped", "C": "Skipped"}
    assert statuses(runs["needs-both"])["H"] == "Skipped"
    error = runs["do-if-else"]["error"]
    assert (error["code"], error["step"], error["message"]) == (
        "500",
        "A",
        "Operation on target A failed: no",
    )


def test_what_an_expression_reads_of_other_activities(factory):
    inner = step(
        "If", "IfCondition", expression=expression("@equals(1, 1)"), ifTrueActivities=[fail("Inner", "x")]
    )
    read = """@createArray(
        activity('if').Error, activity('Bad').error.errorCode, activity('Fine').error,
        activity('Never').Status)"""
    after = {"If": "Failed", "Bad": "Failed", "Fine": "Succeeded", "Never": "Skipped"}
    bad = set_to("Bad", "v", "@div(1, 0)")
    factory.pipeline(
        "p",
        inner,
        bad,
        succeed("Fine"),
        succeed("Never", "Bad"),
        returns(read, after),
        variables=typed(v="String"),
    )
    run = factory.run("p")
    error = {
        "errorCode": "ActionFailed",
        "message": "Activity failed because an inner activity failed; Inner activity name: Inner, Error: x",
        "failureType": "UserError",
        "target": "If",
        "details": [],
    }
    assert returned(run) == [error, "InvalidTemplate", None, "Skipped"]
    assert "@div(1, 0)" in steps(run)["Bad"]["error"]["message"]


def test_an_inactive_activity_is_not_checked_and_counts_as_it_is_marked(factory):
    off = {"name": "Off", "type": "DatabricksNotebook", "state": "Inactive", "onInactiveMarkAs": "Failed"}
    factory.pipeline("p", off, succeed("Then", "Off"), succeed("Else", {"Off": "Failed"}))
    run = factory.run("p")
    assert statuses(run) == {"Off": "Inactive", "Then": "Skipped", "Else": "Succeeded"}
    assert run["status"] == "Failed"


def test_parameters_variables_and_system_variables(factory):
    write(
        factory.project,
        "factory/f.json",
        resource("f", globalParameters={"Size": {"type": "int", "value": 1}, "env": {"value": "dev"}}),
    )
    parameters = typed(n="int", tags="Array", on="Bool", unset="string") | {
        "raw": {"type": "String", "defaultValue": "@{1}"}
    }
    values = "pipeline().parameters, pipeline().globalParameters"
    values += "".join(f", variables('{name}')" for name in "Sbai")
    names = ("Pipeline", "RunId", "TriggerType", "TriggerTime", "TriggeredByPipelineName")
    system = ", ".join(f"pipeline().{name}" for name in names)
    factory.pipeline(
        "p",
        set_to("Literal", "i", "7"),
        returns(f"@createArray({values}, {system})", "Literal"),
        parameters=parameters,
        variables=typed(s="String", b="Boolean", a="Array", i="Integer"),
    )
    run = factory.run("P", settings={"globalParameters__size": "2"}, N="5", tags='["x"]', on="true")
    *values, started, parent = returned(run)
    given = {"n": 5, "tags": ["x"], "on": True, "raw": "@{1}"}
    assert values == [given, {"Size": 2, "env": "dev"}, "", False, [], 7, "p", run["runId"], "Manual"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{7}Z", started)
    assert parent is None
    with pytest.raises(Exception, match=r"'n' must be int"):
        factory.run("p", n="five")
    with pytest.raises(Exception, match=r"'tag' is not a parameter. Did you mean 'tags'"):
        factory.run("p", tag=1)


def test_values_of_the_wrong_type_fail_their_activity(factory):
    factory.pipeline(
        "p",
        set_to("Set", "s", "@add(1, 1)"),
        step("Each", "ForEach", items="@string(1)", activities=[]),
        step("If", "IfCondition", expression="@string(true)"),
        fail("Code", None, code="@add(1, 1)"),
        variables=typed(s="String"),
    )
    errors = {
        name: (each["error"]["code"], each["error"]["message"])
        for name, each in steps(factory.run("p")).items()
    }
    assert "type String, and cannot be set to an integer" in errors["Set"][1]
    assert errors["Each"] == ("InvalidTemplate", "'items' must give an array, and gave a string.")
    assert errors["If"][0] == "InvalidTemplate"
    assert errors["Code"] == ("ErrorCodeNotString", "Fail message was not provided")


def test_switch_filter_and_return_values(factory):
    cases = [
        {"value": "1", "activities": [append("One", "a", "one")]},
        {"value": "B", "activities": [fail("B")]},
    ]
    entries = [
        {"key": "kept", "value": {"type": "Expression", "content": "@activity('Big').output"}},
        {"key": "seen", "value": {"type": "Expression", "content": "@variables('a')"}},
        {"key": "n", "value": {"type": "Int", "content": "4"}},
        {"key": "none", "value": {"type": "Null"}},
        {"key": "list", "value": {"type": "Array", "content": [{"type": "Boolean", "content": True}, "x"]}},
        {
            "key": "inner",
            "value": {
                "type": "Object",
                "content": [{"key": "k", "value": {"type": "String", "content": "v"}}],
            },
        },
    ]
    factory.pipeline(
        "p",
        step("First", "Switch", on=expression("@add(0, 1)"), cases=cases),
        step(
            "Second",
            "Switch",
            "First",
            on="b",
            cases=cases[1:],
            defaultActivities=[append("Other", "a", "@createArray(2)")],
        ),
        step("Big", "Filter", "Second", items="@range(1, 4)", condition=expression("@greater(item(), 2)")),
        step(
            "Return",
            "SetVariable",
            "Big",
            variableName="pipelineReturnValue",
            setSystemVariable=True,
            value=entries,
        ),
        variables=typed(a="Array"),
    )
    assert factory.run("p")["output"] == {
        "kept": {"ItemsCount": 4, "FilteredItemsCount": 2, "Value": [3, 4]},
        "seen": ["one", [2]],
        "n": 4,
        "none": None,
        "list": [True, "x"],
        "inner": {"k": "v"},
    }


@pytest.mark.parametrize("way", WAYS)
def test_long_loops_carry_variables_across_their_shards(factory, way):
    odd = step(
        "Odd",
        "IfCondition",
        "Keep",
        expression="@equals(item(), 150)",
        ifTrueActivities=[fail("Stop", "@string(item())")],
    )
    add = set_to("Add", "sum", "@add(variables('sum'), item())")
    count = [
        set_to("Count", "turns", "@add(variables('turns'), 1)"),
        set_to("Note", "note", "@guid()", "Count"),
    ]
    factory.pipeline(
        "p",
        step(
            "Gather",
            "ForEach",
            items="@range(0, 230)",
            activities=[append("Keep", "all", "@add(item(), pipeline().parameters.n)"), odd],
        ),
        step("Sum", "ForEach", items="@range(0, 230)", isSequential="true", activities=[add]),
        step("Again", "Until", expression="@equals(activity('Count').output.value, 230)", activities=count),
        returns(
            "@createArray(variables('all'), variables('sum'), activity('Count').output.value, "
            "activity('Gather').error.message)",
            {"Gather": "Failed", "Sum": "Succeeded", "Again": "Succeeded"},
        ),
        parameters={"n": {"type": "int", "defaultValue": 1}},
        variables=typed(all="Array", sum="Integer", turns="Integer", note="String"),
    )
    everything, total, turns, message = returned(factory.run("p", way))
    assert (everything, total, turns) == (list(range(1, 231)), sum(range(230)), 230)
    assert message.endswith("Error: 150")


def test_loops_nest_and_an_until_outlasts_inner_failures(factory):
    inner = step("Inner", "ForEach", items="@range(0, item())", activities=[append("Keep", "all", "@item()")])
    turn = [
        set_to("Count", "n", "@add(variables('n'), 1)"),
        step(
            "Early",
            "IfCondition",
            "Count",
            expression="@less(variables('n'), 3)",
            ifTrueActivities=[fail("Not yet")],
        ),
    ]
    factory.pipeline(
        "p",
        step("Outer", "ForEach", items="@createArray(2, 0, 3)", activities=[inner]),
        step("Again", "Until", expression="@equals(variables('n'), 3)", activities=turn),
        step("Ends badly", "Until", expression="@true", activities=[fail("Last")]),
        step(
            "Never",
            "Until",
            expression="@false",
            timeout="00:00:00.2",
            activities=[step("Pause", "Wait", waitTimeInSeconds=5)],
        ),
        returns(
            "@variables('all')",
            {"Outer": "Succeeded", "Again": "Succeeded", "Ends badly": "Failed", "Never": "Failed"},
        ),
        variables=typed(all="Array", n="Integer"),
    )
    run = factory.run("p")
    assert returned(run) == [0, 1, 0, 1, 2]
    assert statuses(run)["Never"] == "TimedOut"


def test_independent_branches_run_at_once_and_a_policy_retries_any_failure(factory, receiver):
    both = threading.Barrier(2, timeout=10)

    def answer(request):
        if request.path == "/flaky":
            return Reply(400)
        both.wait()
        return Reply(200, {})

    receiver.answer = answer
    policy = {"policy": {"retry": "@add(1, 1)", "retryIntervalInSeconds": 0}}
    calls = [step(name, "WebActivity", url=receiver.url, method="GET") for name in "AB"]
    factory.pipeline(
        "p", *calls, step("Flaky", "WebActivity", None, policy, url=receiver.url + "/flaky", method="GET")
    )
    run = factory.run("p")
    assert statuses(run) == {"A": "Succeeded", "B": "Succeeded", "Flaky": "Failed"}
    assert [request.path for request in receiver.requests].count("/flaky") == 3
    assert run["error"]["code"] == "2108"


@pytest.mark.parametrize("way", ["warm", "replay"])
def test_json_and_code_pipelines_call_each_other(factory, way):
    write_pipelines(
        factory.project,
        own="""
        from headrace import pipeline, pipeline_named

        @pipeline
        async def double(run, n: int):
            return {"twice": n * 2}

        @pipeline
        async def top(run):
            return await pipeline_named("Parent")(start=4)
        """,
    )
    factory.pipeline(
        "Child",
        returns(
            "@createArray(pipeline().parameters.n, pipeline().TriggeredByPipelineName, pipeline().RunId)"
        ),
        parameters=typed(n="Int"),
    )
    factory.pipeline("Broken", fail("Inside"))
    read = """@createArray(activity('Json').output, activity('Bad').error.message,
        length(activity('Bad').output.pipelineRunId), activity('Loose').output.pipelineName)"""
    factory.pipeline(
        "Parent",
        execute("Code", "Double", N="@pipeline().parameters.start"),
        execute("Json", "child", "Code", n="@{activity('Code').output.pipelineReturnValue.twice}", spare=1),
        execute("Bad", "Broken"),
        execute("Loose", "Broken", wait=False),
        returns(read, {"Json": "Succeeded", "Bad": "Failed", "Loose": "Succeeded"}),
        parameters=typed(start="Int"),
    )
    output, *rest = returned(factory.run("top", way))
    assert output["pipelineReturnValue"] == {"it": [8, "Parent", output["pipelineRunId"]]}
    assert rest == ["Operation on target Inside failed: no", 36, "Broken"]


def test_a_run_keeps_the_definitions_it_started_with(factory):
    factory.pipeline("Child", returns("before"))
    wait = step("Wait", "Wait", waitTimeInSeconds=1)
    factory.pipeline(
        "Parent",
        wait,
        execute("Call", "Child", "Wait"),
        returns("@activity('Call').output.pipelineReturnValue.it", "Call"),
    )
    with open_host(factory.project) as host:
        run_id = host.start("Parent")
    factory.pipeline("Parent", fail("Changed"))
    (factory.project / "pipeline/Child.json").unlink()
    with open_host(factory.project) as host:
        host.adopt()
        assert returned(host.wait(run_id, 20)) == "before"


def test_a_users_function_runs_any_other_activity_type(factory):
    write_pipelines(
        factory.project,
        own="""
        from headrace import Fail, sleep
        from headrace.adf import Task
        from headrace.adf import handles

        @handles("DatabricksNotebook")
        def notebook(task: Task):
            return {"runOutput": [task.properties["baseParameters"], task.service().get("domain")]}

        @handles("ExecuteDataFlow", name="Flow")
        async def flow(task: Task):
            await sleep(0)
            raise Fail("no rows", "DF-1")
        """,
    )
    factory.service("Bricks", "AzureDatabricks", domain="https://example.test")
    service = {"linkedServiceName": {"referenceName": "Bricks", "type": "LinkedServiceReference"}}
    factory.pipeline(
        "p",
        step("Notebook", "DatabricksNotebook", None, service, baseParameters={"n": expression("@add(1, 2)")}),
        step("Flow", "ExecuteDataFlow"),
        returns(
            "@createArray(activity('Notebook').output.runOutput, activity('Flow').error.errorCode)",
            {"Notebook": "Succeeded", "Flow": "Failed"},
        ),
    )
    assert returned(factory.run("p")) == [[{"n": 3}, "https://example.test"], "DF-1"]


def test_an_until_inside_an_until_reads_this_turns_outputs(factory):
    count = set_to("Count", "n", "@add(variables('n'), 1)")
    inner = step("Inner", "Until", expression="@true", activities=[count])
    done = "@or(equals(activity('Count').output.value, 3), greater(variables('n'), 9))"
    outer = step("Outer", "Until", expression=done, activities=[inner])
    factory.pipeline("p", outer, returns("@variables('n')", "Outer"), variables=typed(n="Integer"))
    assert returned(factory.run("p")) == 3


def test_a_rerun_repeats_only_what_failed(factory, receiver):
    receiver.answer = lambda request: Reply(500 if request.path == "/1" else 200, {})
    call = step("Call", "WebActivity", url=receiver.url + "/@{item()}", method="GET")
    factory.pipeline("Child", step("Each", "ForEach", items="@range(0, 3)", activities=[call]))
    first = step("First", "WebActivity", url=receiver.url + "/first", method="GET")
    factory.pipeline("p", first, execute("Run", "Child", "First"))
    with open_host(factory.project) as host:
        failed = host.run("p")
        receiver.requests.clear()
        receiver.answer = lambda _: Reply(200, {})
        again = host.wait(control.rerun(host.client, failed["runId"]), 20)
    assert (failed["status"], again["status"]) == ("Failed", "Succeeded")
    assert [request.path for request in receiver.requests] == ["/1"]


def test_a_rerun_repeats_what_follows_a_failure_or_the_chosen_step(factory, receiver):
    def call(name, after=None):
        return step(name, "WebActivity", after, url=f"{receiver.url}/{name}", method="GET")

    def rerun(**how):
        receiver.requests.clear()
        host.wait(control.rerun(host.client, failed, **how), 20)
        return sorted(request.path[1:] for request in receiver.requests)

    receiver.answer = lambda request: Reply(400 if request.path == "/Load" else 200, {})
    loop = step("Each", "ForEach", items="@range(0, 2)", activities=[call("Item")])
    following = call("Alert", {"Load": "Failed"}), call("Sum", {"Load": "Completed"}), call("Last", "Sum")
    late = call("Late", {"Last": "Succeeded", "Each": "Succeeded"})
    factory.pipeline("p", call("Load"), *following, late, fail("Stop", after="Late"), loop)
    with open_host(factory.project) as host:
        failed = host.run("p")["runId"]
        assert rerun() == ["Alert", "Last", "Late", "Load", "Sum"]
        assert rerun(from_step="Each") == ["Alert", "Item", "Item", "Last", "Late", "Load", "Sum"]
        with pytest.raises(Fail, match="side by side"):
            rerun(from_step="Item")


def test_concurrency_queues_further_runs(factory, receiver):
    def answer(_):
        alone = at_work.acquire(blocking=False)
        time.sleep(0.05)
        if alone:
            at_work.release()
        return Reply(200 if alone else 409, {})

    at_work, receiver.answer = threading.Lock(), answer
    factory.pipeline("p", step("Call", "WebActivity", url=receiver.url, method="GET"), concurrency="1")
    with open_host(factory.project) as host:
        started = [host.start("p") for _ in range(3)]
        assert [host.wait(run_id, 30)["status"] for run_id in started] == ["Succeeded"] * 3
