"""Events that only wake an orchestration. What they announce is in the state store."""

import grpc

from headrace.core.errors import Fail
from headrace.engine.runtime import running
from headrace.engine.runtime.client import Client
from headrace.engine.runtime.steps import TIMED_OUT

_LOOK = "look"
_NOBODY_THERE = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION)


def wake(client: Client, instance_id: str, event: str, *, is_certain: bool = True) -> bool:
    """False if the orchestration has ended or does not exist.

    Without `is_certain`, it is only asked to look whether what it waits for has come.
    """
    try:
        client.raise_orchestration_event(instance_id, event, **({} if is_certain else {"data": _LOOK}))
    except grpc.RpcError as error:
        if error.code() not in _NOBODY_THERE:
            raise
        return False
    return True


async def wait_for_event(event: str, seconds: float) -> bool:
    """In pipeline code: whether the event came in that time. One that came before the wait counts.

    An event that only asks for a look ends the wait as the time would.
    """
    try:
        return bool(await running.next_event(event, seconds) != _LOOK)
    except Fail as error:
        if error.code != TIMED_OUT:
            raise
        return False
