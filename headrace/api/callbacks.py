"""The route that answers a webhook step. It takes no key: the token in the address opens that one step."""

import azure.functions as func

from headrace.api.routing import Route, error_response, json_object, json_response
from headrace.core.errors import Fail
from headrace.engine.runtime.client import Client
from headrace.triggers import callbacks

_STATUS_OF_CODE = {"CallbackNotFound": 404, "CallbackUsed": 409, "CallbackExpired": 410}


def answer_webhook(request: func.HttpRequest, client: Client) -> func.HttpResponse:
    try:
        callback = callbacks.Callback.of_token(request.params.get("token", ""))
        callbacks.answer_callback(client, callback, json_object(request))
    except Fail as error:
        return error_response(error, _STATUS_OF_CODE.get(error.code))
    return json_response({"status": "Accepted"})


# Not GET, or a mail scanner that follows the link would answer in a person's place.
ROUTES = [Route("POST", callbacks.ROUTE, answer_webhook, func.AuthLevel.ANONYMOUS)]
