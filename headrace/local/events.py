"""The history events that a Durable host writes."""

from collections.abc import Iterable
from typing import Any

from headrace.engine.runtime.sdk import pb

TURN_ENDED = pb.HistoryEvent(eventId=-1, orchestratorCompleted={})

_ANSWERS = ("taskCompleted", "taskFailed")


def timestamp(seconds: float) -> Any:
    return {"seconds": int(seconds), "nanos": int(seconds % 1 * 1e6) * 1000}


def turn_started(now: float) -> pb.HistoryEvent:
    return pb.HistoryEvent(eventId=-1, timestamp=timestamp(now), orchestratorStarted={})


def started(
    instance_id: str, name: str, input: Any, parent: tuple[str, int] | None = None
) -> pb.HistoryEvent:
    event = pb.HistoryEvent(
        eventId=-1,
        executionStarted={"name": name, "input": input, "orchestrationInstance": {"instanceId": instance_id}},
    )
    if parent:
        event.executionStarted.parentInstance.orchestrationInstance.instanceId = parent[0]
        event.executionStarted.parentInstance.taskScheduledId = parent[1]
    return event


def parent_of(start: pb.HistoryEvent) -> tuple[str, int] | None:
    parent = start.executionStarted.parentInstance
    parent_id = parent.orchestrationInstance.instanceId
    return (parent_id, parent.taskScheduledId) if parent_id else None


def record_of(action: pb.OrchestratorAction, kind: str | None) -> pb.HistoryEvent:
    """The event that says an action was taken."""
    number = action.id
    if kind == "scheduleTask":
        task = action.scheduleTask
        return pb.HistoryEvent(eventId=number, taskScheduled={"name": task.name, "input": task.input})
    if kind == "createTimer":
        return pb.HistoryEvent(eventId=number, timerCreated={"fireAt": action.createTimer.fireAt})
    if kind == "createSubOrchestration":
        child = action.createSubOrchestration
        created = {"instanceId": child.instanceId, "name": child.name, "input": child.input}
        return pb.HistoryEvent(eventId=number, subOrchestrationInstanceCreated=created)
    if kind == "sendEvent":
        sent = action.sendEvent
        return pb.HistoryEvent(
            eventId=number,
            eventSent={"instanceId": sent.instance.instanceId, "name": sent.name, "input": sent.data},
        )
    end = action.completeOrchestration
    event = pb.HistoryEvent(
        eventId=number,
        executionCompleted={"orchestrationStatus": end.orchestrationStatus, "result": end.result},
    )
    if end.HasField("failureDetails"):
        # Without the traceback, which is the engine's own and names the folder that it is installed in.
        details = event.executionCompleted.failureDetails
        details.errorType, details.errorMessage = (
            end.failureDetails.errorType,
            end.failureDetails.errorMessage,
        )
    return event


def raised(name: str, input: Any) -> pb.HistoryEvent:
    return pb.HistoryEvent(eventId=-1, eventRaised={"name": name, "input": input})


def task_completed(task_id: int, result: str) -> pb.HistoryEvent:
    return pb.HistoryEvent(
        eventId=-1, taskCompleted={"taskScheduledId": task_id, "result": {"value": result}}
    )


def task_failed(task_id: int, kind: str, message: str) -> pb.HistoryEvent:
    details = {"errorType": kind, "errorMessage": message}
    return pb.HistoryEvent(eventId=-1, taskFailed={"taskScheduledId": task_id, "failureDetails": details})


def timer_fired(created: pb.HistoryEvent) -> pb.HistoryEvent:
    return pb.HistoryEvent(
        eventId=-1, timerFired={"timerId": created.eventId, "fireAt": created.timerCreated.fireAt}
    )


def child_ended(task_id: int, end: pb.ExecutionCompletedEvent) -> pb.HistoryEvent:
    if end.orchestrationStatus == pb.ORCHESTRATION_STATUS_COMPLETED:
        return pb.HistoryEvent(
            eventId=-1, subOrchestrationInstanceCompleted={"taskScheduledId": task_id, "result": end.result}
        )
    terminated = {
        "errorType": "Terminated",
        "errorMessage": "[Cancelled] It was terminated through Durable Functions.",
    }
    details = end.failureDetails if end.HasField("failureDetails") else terminated
    return pb.HistoryEvent(
        eventId=-1, subOrchestrationInstanceFailed={"taskScheduledId": task_id, "failureDetails": details}
    )


def unanswered(history: Iterable[pb.HistoryEvent]) -> list[pb.HistoryEvent]:
    """The activities and timers that a history is still waiting for."""
    waiting: dict[int, pb.HistoryEvent] = {}
    for event in history:
        kind = event.WhichOneof("eventType")
        if kind in ("taskScheduled", "timerCreated"):
            waiting[event.eventId] = event
        elif kind in _ANSWERS:
            waiting.pop(getattr(event, kind).taskScheduledId, None)
        elif kind == "timerFired":
            waiting.pop(event.timerFired.timerId, None)
    return list(waiting.values())
