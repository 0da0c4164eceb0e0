"""Call a URL, and wait until it calls back."""

from collections.abc import Mapping
from typing import Any

from headrace.core.current_step import current_step
from headrace.core.effects import Effect, note_effect
from headrace.core.errors import Fail
from headrace.core.options import Duration, in_seconds
from headrace.engine.authoring.activity import built_in_activity
from headrace.engine.authoring.project import current_project
from headrace.engine.runtime.continuations import continue_with
from headrace.engine.values.rows import Row
from headrace.http.app_settings import Setting
from headrace.http.auth import Auth
from headrace.http.request import Fields, Request
from headrace.triggers.callbacks import Callback, open_callback, wait_for_answer


@built_in_activity()
def webhook(
    url: str | Setting,
    body: Mapping[str, object] | None = None,
    *,
    timeout: Duration = 600,
    headers: Fields | None = None,
    auth: Auth | None = None,
    report_status: bool = True,
) -> Any:
    """POST `body` to `url` with a `callBackUri` added, and give the JSON object that is POSTed back to that.

    The wait costs nothing and lasts across restarts. `headers` and `auth` are as for `web`.

    Args:
        report_status: Read the answer as `{"Output": ..., "StatusCode": 403, "Error": {"ErrorCode": ...,
            "Message": ...}}`, as far as it has those keys, so that it can fail the step.

    Raises:
        StepFailed: TimedOut after `timeout`, the error that the answer reports, or those of `web`.

    Example:
        answer = await webhook(Setting("TRAINER_URL"), {"model": "small"}, timeout=timedelta(hours=6))
    """
    from headrace.http.client import send

    if not isinstance(body, Mapping | None):
        raise Fail("A webhook's body is a dict, so that callBackUri can be added to it.", "BadRequest")
    seconds = in_seconds(timeout, "A webhook's timeout")
    note_effect(Effect("send"))
    callback = open_callback(current_step(), seconds)
    body = {**(body or {}), "callBackUri": callback.address()}
    if not current_project().stand_ins.takes_webhook(body):
        # Not the step's key, which a rerun keeps: the receiver would drop the new address as a repeat.
        headers = {"Idempotency-Key": callback.key, **(headers or {})}
        send(Request(url, method="POST", headers=headers, body=body, auth=auth))
    return continue_with(receive_answer, callback, seconds, report_status)


async def receive_answer(callback: Callback, seconds: float, report_status: bool) -> Any:
    answer = await wait_for_answer(callback, seconds)
    return _reported(answer) if report_status and isinstance(answer, dict) else answer


def _reported(answer: dict[str, Any]) -> Any:
    fields = Row(answer)
    status, error, output = fields.get("StatusCode"), fields.get("Error"), fields.get("Output", answer)
    if not (bool(error) if status is None else _is_failure(status)):
        return output
    details = Row(error) if isinstance(error, dict) else Row({"Message": error})
    failure = Fail(
        str(details.get("Message") or f"The callback reported a failure: {error or status}."),
        details.get("ErrorCode") or details.get("Code") or status or "CallbackFailed",
    )
    failure.output = fields.get("Output")
    raise failure


def _is_failure(status: object) -> bool:
    """A status that is no number, such as "Forbidden", is not taken for success."""
    text = str(status).strip()
    return not (len(text) == 3 and text.isdecimal() and int(text) < 400) and text.upper() != "OK"
