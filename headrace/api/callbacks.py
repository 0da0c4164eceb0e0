"""The route that answers a webhook step. It takes no key: the token in the address opens that one step."""

from typing import TypedDict

import azure.functions as func

from headrace.api.operations import operation
from headrace.api.routing import json_object
from headrace.engine.runtime.client import Client
from headrace.triggers import callbacks

_TOKEN = "Names the step, and takes the place of a key."


class Answered(TypedDict):
    status: str


@operation(
    f"POST {callbacks.ROUTE}",  # Not GET, or a mail scanner that follows the link would answer the step.
    "answerWebhook",
    auth=func.AuthLevel.ANONYMOUS,
    parameters=[{"name": "token", "in": "query", "required": True, "description": _TOKEN}],
    free_body="The step's result. A StatusCode of 400 or more fails the step.",
    refusals={
        404: "No step has this token.",
        409: "The step has had its answer.",
        410: "The step waits no longer.",
        413: "The body is too large.",
    },
)
def answer_webhook(request: func.HttpRequest, client: Client) -> Answered:
    """Answer a webhook step, at the callBackUri that it sent"""
    callback = callbacks.Callback.of_token(request.params.get("token", ""))
    callbacks.answer_callback(client, callback, json_object(request))
    return {"status": "Accepted"}


ROUTES = [answer_webhook]
