"""The addresses that webhook steps wait on.

The answer is stored, and the event that follows only wakes the step. An answer that comes before the
wait is therefore found when the wait begins, and one whose event is lost when it ends.
"""

from dataclasses import dataclass
from typing import Any

from headrace.core import clock, codec
from headrace.core.current_step import Step
from headrace.core.errors import Fail
from headrace.core.ids import digest
from headrace.core.redaction import keep_secret
from headrace.engine.authoring.activity import internal_activity
from headrace.engine.runtime import running
from headrace.engine.runtime.client import Client
from headrace.engine.runtime.steps import TIMED_OUT
from headrace.engine.values.packing import Values
from headrace.engine.values.sealing import seal, unseal
from headrace.http.links import app_url
from headrace.state import records
from headrace.triggers.events import wait_for_event, wake
from headrace.triggers.stored import FORMAT, Stored, Versioned

ROUTE = "callback"
_PREFIX = "callback:"
_SEALED_FOR = "callbacks"
_TOKEN_LETTERS = str.maketrans("+/-_", "-_+/", "=")


class _Wait(Versioned, kw_only=True):
    step: str
    deadline: float
    listener: str | None = None
    """The orchestration to wake: the run's own, or a shard of one of its loops."""
    answer: str | None = None
    over: bool = False


@dataclass(frozen=True)
class Callback:
    """One wait for one answer. It holds no secret: the token is worked out from it and the sealing key."""

    run_id: str
    key: str

    @property
    def stored(self) -> Stored[_Wait]:
        return Stored(records.partition_of(self.run_id), _PREFIX + self.key, _Wait)

    def address(self) -> str:
        token = seal(f"{self.run_id} {self.key}", _SEALED_FOR).translate(_TOKEN_LETTERS)
        keep_secret(token)
        # In the query, which Azure leaves out of its request logs.
        return f"{app_url()}/api/{ROUTE}?token={token}"

    @staticmethod
    def of_token(token: str) -> "Callback":
        try:
            sealed = token.translate(_TOKEN_LETTERS)
            return Callback(*unseal(sealed + "=" * (-len(sealed) % 4), _SEALED_FOR).split())
        except (Fail, ValueError) as error:
            if isinstance(error, Fail) and error.code != "WrongSealingKey":
                raise
            raise Fail(
                "No step has this address. Use the whole callBackUri as it was sent.", "CallbackNotFound"
            ) from None


def open_callback(step: Step, seconds: float) -> Callback:
    """The step's callback: the same one for each try, until a wait on it has ended."""
    deadline = clock.seconds() + seconds
    if step.deadline:
        deadline = min(deadline, step.deadline.timestamp())

    def reopen(wait: _Wait) -> bool:
        wait.deadline = wait.deadline if wait.over else deadline
        return not wait.over

    for number in range(step.attempt):
        callback = Callback(step.run_id, digest(step.run_id, step.key, str(number)))
        fresh = _Wait(format=FORMAT, step=step.name, deadline=deadline)
        if callback.stored.create(fresh) or callback.stored.change(reopen):
            break
    return callback


def _is_open(wait: _Wait) -> bool:
    return wait.answer is None and not wait.over and clock.seconds() <= wait.deadline


def answer_callback(client: Client, callback: Callback, body: Any) -> None:
    """Give the step its answer. Raises Fail if it has had one, or waits no longer."""
    gone = Fail("The step waits no longer: it timed out, or its run has ended.", "CallbackExpired")
    run = records.load_run(callback.run_id)
    if run is None:
        raise gone

    def take(wait: _Wait) -> tuple[bool, _Wait]:
        if taken := _is_open(wait) and run.summary.status in ("Queued", "InProgress"):
            wait.answer = Values(run.spec.group).pack_text(codec.encode(body), sealed=True)
        return taken, wait

    taken, wait = callback.stored.change(take)
    if wait.answer is None:
        raise gone
    if wait.listener and not wait.over:  # Also for a repeat, whose first call may have died just here.
        wake(client, wait.listener, callback.key)
    if not taken:
        raise Fail("The step has had its answer. A callBackUri works once.", "CallbackUsed")


async def wait_for_answer(callback: Callback, seconds: float) -> Any:
    """In pipeline code: the answer's body. Fails as TimedOut if none comes in time."""
    left = await _listen_for_callback(callback, running.orchestration_id())
    if left > 0:
        await wait_for_event(callback.key, left)
    answer = await _close_callback(callback)
    if answer is None:
        raise Fail(f"Nothing called the callBackUri within {seconds:g} s.", TIMED_OUT)
    return running.values().unpack(answer)


@internal_activity
def _listen_for_callback(callback: Callback, listener: str) -> float:
    """The seconds left to wait, which are none if the answer is there."""

    def listen(wait: _Wait) -> float:
        wait.listener = listener
        return wait.deadline - clock.seconds() if wait.answer is None else 0

    return callback.stored.change(listen)


@internal_activity
def _close_callback(callback: Callback) -> str | None:
    def close(wait: _Wait) -> str | None:
        wait.over = True
        return wait.answer

    return callback.stored.change(close)
