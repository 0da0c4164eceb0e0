"""Reading never gives a secret, and writing back what was read never loses one."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.adf.definitions import Kind
from headrace.adf.loading import load_factory
from headrace.adf.masking import MASK, masked, unmasked
from headrace.core.errors import Fail
from tests.adf.documents import CORPUS, execute, needs_corpus, reference, step
from tests.adf_api.clients import FACTORY, GROUP

SECRET = "Zq8hunter2hunter2hunter2"
SECURE = {"type": "SecureString", "value": SECRET}
IN_VAULT = {"type": "AzureKeyVaultSecret", "store": reference("Vault", "LinkedService"), "secretName": "db"}


@pytest.mark.parametrize(
    "written",
    [
        {"connectionString": f"AccountName=a;AccountKey={SECRET}"},
        {"connectionString": f"Server=s;UID=u;Jet OLEDB:Key={SECRET}"},
        {"url": SECURE},
        {"sasUri": f"https://a.example/{SECRET}"},
        {"url": f"https://a.example/?k={SECRET}"},
        {"url": f"https://me:{SECRET}@a.example"},
        {"encryptedCredential": SECRET},
        {"accessKeyId": SECRET},
        {"authHeaders": {"x-custom": SECRET}},
        {"newClusterSparkEnvVars": {"ANYTHING": SECRET}},
        {"aConnectorsOwnWord": {"type": "Expression", "value": SECRET}},
    ],
)
def test_a_linked_service_shows_only_what_is_known_to_be_public(written):
    public = {"server": "db.example", "userName": "ada", "port": 1433, "password": IN_VAULT}
    public["accountKey"] = "@linkedService().key"
    service = {
        "type": "SqlServer",
        "typeProperties": written | public,
        "parameters": {"p": {"defaultValue": SECRET}},
    }
    shown = masked(service, is_service=True)
    assert SECRET not in json.dumps(shown)
    assert shown["typeProperties"].items() >= public.items()
    assert unmasked(shown, service) == service


@pytest.mark.parametrize(
    "activity",
    [
        step("a", "WebActivity", url=f"https://a.example/invoke?sp=run&sig={SECRET}"),
        step("a", "WebActivity", headers={"Authorization": SECRET, "X-Api-Key": SECRET}),
        step("a", "WebActivity", headers=[{"name": "api-key", "value": SECRET}]),
        step("a", "WebActivity", authentication={"type": "Basic", "password": SECRET}),
        step("a", "WebActivity", body=json.dumps({"client_secret": SECRET})),
        step("a", "WebActivity", body={"anything": SECURE}),
        step("a", "Script", scripts=[{"text": f"create login a with password = N'{SECRET}'"}]),
        step("a", "SetVariable", beside={"policy": {"secureInput": True}}, variableName="v", value=SECRET),
        execute("a", "child", pin=SECRET),
    ],
)
def test_a_pipelines_secrets_are_masked(activity):
    parameters = {"p": {"type": "securestring", "defaultValue": SECRET}, "q": {"defaultValue": "plain"}}
    pipeline = {"activities": [activity], "parameters": parameters}
    shown = masked(pipeline, secret_names={"pin"})
    assert SECRET not in json.dumps(shown)
    assert (shown["activities"][0]["type"], shown["parameters"]["q"]) == (activity["type"], parameters["q"])
    assert unmasked(shown, pipeline) == pipeline


def test_a_secret_follows_its_activity_and_is_never_guessed():
    def web(name, password):
        return step(name, "WebActivity", authentication={"password": password})

    stored = {"activities": [web("a", "first"), web("b", "second")]}
    moved = {"activities": [web("B", MASK), step("If", "IfCondition", ifTrueActivities=[web("a", MASK)])]}
    assert unmasked(moved, stored) == {
        "activities": [web("B", "second"), step("If", "IfCondition", ifTrueActivities=[web("a", "first")])]
    }
    with pytest.raises(Fail, match=r"'activities\[0\].typeProperties.authentication.password' is the mask"):
        unmasked({"activities": [web("renamed", MASK), web("b", MASK)]}, stored)
    with pytest.raises(Fail, match="is the mask"):
        unmasked({"tokens": [MASK]}, {"tokens": ["one", "two"]})


NAMES = st.sampled_from(["name", "type", "value", "key", "password", "activities", "typeProperties", "url"])
TEXTS = st.sampled_from(["SecureString", "a", "b", "Password=x", MASK, 1, None])


@given(
    st.recursive(TEXTS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner)),
    st.booleans(),
)
def test_whatever_is_read_can_be_written_back(content, is_service):
    stored = {"properties": content}
    assert unmasked(masked(stored, is_service=is_service), stored) == stored


@needs_corpus
@pytest.mark.slow
def test_every_real_definition_can_be_written_back():
    documents = [each for folder in CORPUS.iterdir() for each in load_factory(folder).documents]
    assert len(documents) > 1000
    for each in documents:
        shown = masked(each.properties, is_service=each.kind is Kind.LINKED_SERVICE)
        assert unmasked(shown, each.properties) == each.properties, each.file


def test_an_edit_through_the_client_keeps_the_secret_and_nothing_shows_or_stores_it(
    project, folder, serve, receiver
):
    folder.service("InFile", "AzureStorage", connectionString=f"AccountName=a;AccountKey={SECRET}")
    api = serve()
    services, pipelines = api.adf.linked_services, api.adf.pipelines
    function = {
        "type": "AzureFunction",
        "typeProperties": {"functionAppUrl": receiver.url, "functionKey": SECURE},
    }
    answers = [services.create_or_update(GROUP, FACTORY, "Function", {"properties": function})]
    call = step(
        "Call",
        "AzureFunctionActivity",
        beside={"linkedServiceName": reference("Function", "LinkedService")},
        functionName="f",
        method="POST",
        body="@{pipeline().parameters.pin} @{pipeline().parameters.plain}",
    )
    parameters = {
        "pin": {"type": "SecureString", "defaultValue": f"pin {SECRET}"},
        "plain": {"type": "String"},
    }
    answers.append(api.save("p", call, parameters=parameters))

    service, pipeline = services.get(GROUP, FACTORY, "Function"), pipelines.get(GROUP, FACTORY, "p")
    service.properties.description = pipeline.description = "edited"
    assert services.create_or_update(GROUP, FACTORY, "Function", service).etag != service.etag
    assert pipelines.create_or_update(GROUP, FACTORY, "p", pipeline).description == "edited"
    run = api.run("p", parameters={"plain": {"type": "SecureString", "value": f"given {SECRET}"}})
    (request,) = receiver.requests
    assert request.headers["x-functions-key"] == SECRET
    assert request.body.decode() == f"pin {SECRET} given {SECRET}"

    answers += [
        service,
        pipeline,
        run,
        *services.list_by_factory(GROUP, FACTORY),
        api.runs(),
        api.activities(run.run_id),
    ]
    assert SECRET not in json.dumps([each.as_dict() for each in answers])
    assert not any(SECRET.encode() in file.read_bytes() for file in (project / ".headrace").glob("hub.db*"))
