"""The routes that list what the app can run, and what starts it."""

from typing import Any

import azure.functions as func

from headrace.api.routing import Route, json_response
from headrace.core import codec
from headrace.core.redaction import redact
from headrace.engine.authoring.parameters import NO_DEFAULT, Parameter
from headrace.engine.authoring.pipeline import Pipeline
from headrace.engine.authoring.project import current_project
from headrace.engine.runtime.client import Client
from headrace.engine.values.packing import Values
from headrace.runs.views import View
from headrace.triggers.overview import describe_triggers


def list_pipelines(_request: func.HttpRequest, _: Client) -> func.HttpResponse:
    return json_response(pipelines_view())


def list_triggers(_request: func.HttpRequest, _: Client) -> func.HttpResponse:
    return json_response({"triggers": describe_triggers()})


def pipelines_view() -> View:
    found = sorted(current_project().pipelines(), key=lambda pipeline: pipeline.name.casefold())
    return {
        "pipelines": [_pipeline_view(pipeline) for pipeline in found],
        "broken": [{"name": file.name, "problem": redact(file.problem)} for file in current_project().broken],
    }


def _pipeline_view(pipeline: Pipeline[..., Any]) -> View:
    view = {"name": pipeline.name, "kind": pipeline.kind, "description": pipeline.description}
    try:
        parameters = pipeline.parameters
    except NameError as error:  # Annotations are resolved on first use; one bad one must not hide the rest.
        return {**view, "parameters": [], "problem": f"A parameter's type cannot be found: {error}."}
    all_secret = pipeline.chosen.secret_input
    return {**view, "parameters": [_parameter_view(each, each.secret or all_secret) for each in parameters]}


def _parameter_view(parameter: Parameter, secret: bool) -> View:
    view = {
        "name": parameter.name,
        "type": parameter.type_name,
        "schema": parameter.schema(),
        "required": parameter.default is NO_DEFAULT,
        "secret": secret,
    }
    if parameter.default is NO_DEFAULT or secret:
        return view
    try:
        return {**view, "default": Values("").show(codec.encode(parameter.default))}
    except codec.Unstorable:
        return view


ROUTES = [Route("GET", "pipelines", list_pipelines), Route("GET", "triggers", list_triggers)]
