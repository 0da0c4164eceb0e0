"""Plays the far end of webhook steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from headrace.core.current_step import current_step
from headrace.engine.runtime.client import Client
from headrace.http.request import Request
from headrace.testing.replacing import Replacements
from headrace.triggers.callbacks import Callback, answer_callback


@contextmanager
def answering(answers: Replacements, client: Client) -> Iterator[None]:
    """Only the request is held back. The step's wait, its timeout and its reading of the answer are real."""
    if not answers:
        yield
        return
    from headrace.http import client as http

    send = http.send

    def send_or_answer(request: Request, *args: Any, **kwargs: Any) -> Any:
        address = request.body.get("callBackUri") if isinstance(request.body, dict) else None
        answer = answers.find(current_step().name, "webhook") if address else None
        if answer is None:
            return send(request, *args, **kwargs)
        if (body := answers.call(answer, [request.body], {})) is not None:
            answer_callback(client, Callback.of_token(str(address).partition("token=")[2]), body)
        return None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(http, "send", send_or_answer)
        yield
