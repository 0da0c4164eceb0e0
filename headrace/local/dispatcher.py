"""The local Durable engine.

One thread takes every message that has arrived, gives their orchestrations a turn each, commits all
of it at once, and only then starts the activities that were asked for and answers the callers.
"""

import heapq
import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from headrace.core import clock
from headrace.core.errors import Fail
from headrace.core.outages import outlast
from headrace.core.redaction import redact
from headrace.core.takeover import note_takeover
from headrace.engine.runtime.sdk import CONVERTER, PLAIN_JSON, pb
from headrace.local import events, limits
from headrace.local.app import App
from headrace.local.hub import Commit, Hub, events_of
from headrace.local.owners import Owners
from headrace.local.turns import Turns
from headrace.local.workers import Job, Workers

_POLL_SECONDS = 0.05
_LARGEST_BATCH = 500
_log = logging.getLogger("headrace.host")


@dataclass(slots=True, eq=False)
class _Live:
    """An unfinished orchestration that this process owns."""

    id: str
    name: str
    root: str
    parent: tuple[str, int] | None
    saved_turns: int = 0
    event_count: int = 0
    unsaved: list[bytes] = field(default_factory=list)
    ended: bool = False


class Dispatcher:
    def __init__(self, app: App, hub: Hub, owners: Owners, *, always_replay: bool) -> None:
        self.turns = Turns(app, always_replay=always_replay)
        self.skip_time = False
        """Whether to move the clock to the next timer whenever there is nothing else to do."""
        self.changed = threading.Condition()
        """Notified when an orchestration has ended."""
        self._app, self._hub, self._owners = app, hub, owners
        self._activities = {function.name: function for function in app.with_trigger("activityTrigger")}
        self._messages: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._converter = CONVERTER if always_replay else PLAIN_JSON
        self._workers = Workers()
        self._live: dict[str, _Live] = {}
        self._timers: list[tuple[float, int, _Live, pb.HistoryEvent]] = []
        self._timer_numbers = itertools.count()
        self._unfinished_activities = 0
        self._stopping = self._stopped = False
        self._next_poll = 0.0
        # The batch in hand.
        self._pending: dict[_Live, list[pb.HistoryEvent]] = {}
        self._commit = Commit()
        self._after_commit: list[Callable[[], None]] = []
        self._thread = threading.Thread(target=self._run, name="headrace-dispatcher", daemon=True)
        self._thread.start()

    def ask[T](self, request: Callable[[], T]) -> T:
        """Run `request` on the dispatcher's thread, and return once what it did is committed."""
        answer: Future[T] = Future()

        def handle() -> None:
            try:
                self._after_commit.append(partial(answer.set_result, request()))
            except Exception as error:
                answer.set_exception(error)

        self._messages.put(handle)
        while not wait([answer], timeout=0.5).done:
            self.check_running()
        return answer.result()

    def check_running(self) -> None:
        if not self._thread.is_alive():
            raise Fail(
                "The local host has stopped. `headrace serve` resumes its unfinished runs.", "HostStopped"
            )

    def is_running(self, instance_id: str) -> bool:
        return instance_id in self._live

    def running_roots(self) -> set[str]:
        return {live.root for live in list(self._live.values())}

    # These three run on the dispatcher's thread, through `ask`.

    def start(self, instance_id: str, name: str, input: Any, parent: tuple[str, int] | None = None) -> bool:
        """False if the id is in use. One that has ended is replaced, as on Azure."""
        if self._is_unfinished(instance_id):
            return False
        root = self._live[parent[0]].root if parent else instance_id
        live = self._live[instance_id] = _Live(instance_id, name, root, parent)
        self._commit.started.append((instance_id, name, root, self._owners.me, clock.seconds()))
        self._pending[live] = [events.started(instance_id, name, input, parent)]
        self.turns.meter.orchestrations += 1
        return True

    def send(self, instance_id: str, event: pb.HistoryEvent) -> bool:
        """False if there is no unfinished orchestration with that id."""
        if live := self._live.get(instance_id):
            self._deliver(live, event)
            return not live.ended
        if unfinished := self._is_unfinished(instance_id):
            self._commit.posted.append((instance_id, event.SerializeToString()))
        return unfinished

    def adopt(self, root: str | None = None) -> int:
        """Take over what dead processes left unfinished, or only one run's tree, and count the runs."""
        dead = [owner for owner in self._hub.owners() if self._owners.is_dead(owner)]
        adopted = self._hub.transfer(dead, self._owners.me, root) if dead else []
        if adopted:
            note_takeover()
        for instance_id, name, tree in adopted:
            turns = self._saved_turns(instance_id)
            history = events_of(turns)
            live = _Live(instance_id, name, tree, events.parent_of(history[1]), len(turns), len(history))
            self._live[instance_id] = live
            for event in events.unanswered(history):
                self._await(live, event)
        return len({tree for _, _, tree in adopted})

    def _is_unfinished(self, instance_id: str) -> bool:
        return instance_id in self._live or (
            (row := self._hub.row(instance_id)) is not None and row.owner is not None
        )

    def _deliver(self, live: _Live, event: pb.HistoryEvent) -> None:
        if not live.ended:
            self._pending.setdefault(live, []).append(event)

    def _run(self) -> None:
        while not self._stopped:
            self._collect()
            while self._pending:
                live = next(iter(self._pending))
                self._turn(live, self._pending.pop(live))
            commit, self._commit = self._commit, Commit()
            commit.records = self.turns.take_records()
            if commit and not self._save(commit):
                return
            self._finish(commit)

    def _collect(self) -> None:
        while self._timers and self._timers[0][2].ended:
            heapq.heappop(self._timers)
        if self.skip_time and self._timers and not self._unfinished_activities and self._messages.empty():
            clock.move_to(max(clock.seconds(), self._timers[0][0]))
        pause = min(_POLL_SECONDS, self._timers[0][0] - clock.seconds()) if self._timers else _POLL_SECONDS
        try:
            self._messages.get(timeout=max(pause, 0))()
            for _ in range(_LARGEST_BATCH):
                self._messages.get_nowait()()
        except queue.Empty:
            pass
        while self._timers and self._timers[0][0] <= clock.seconds():
            _, _, live, created = heapq.heappop(self._timers)
            self._deliver(live, events.timer_fired(created))
        if time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + _POLL_SECONDS
            self._workers.tend()
            for number, instance_id, event in self._hub.inbox(self._owners.me):
                self._commit.taken.append((number,))
                if found := self._live.get(instance_id):
                    self._deliver(found, pb.HistoryEvent.FromString(event))

    def _turn(self, live: _Live, arrived: list[pb.HistoryEvent]) -> None:
        turn = [events.turn_started(clock.seconds()), *arrived]
        for action in self.turns.take(live.id, live.name, partial(self._history, live), turn):
            kind = action.WhichOneof("orchestratorActionType")
            turn.append(event := events.record_of(action, kind))
            if kind == "createSubOrchestration":
                child = action.createSubOrchestration
                if not self.start(child.instanceId, child.name, child.input, (live.id, action.id)):
                    self._deliver(live, events.child_ended(action.id, _ID_IN_USE))
            elif kind == "sendEvent":
                self.turns.meter.events_sent += 1
                self.send(
                    event.eventSent.instanceId, events.raised(event.eventSent.name, event.eventSent.input)
                )
            elif kind == "completeOrchestration":
                self._end(live, event.executionCompleted)
            else:
                self._await(live, event)
        saved = pb.HistoryChunk(events=[*turn, events.TURN_ENDED]).SerializeToString()
        self._commit.turns.append((live.id, live.saved_turns + len(live.unsaved), saved))
        live.unsaved.append(saved)
        self.turns.meter.count_turn(live.event_count, len(turn) + 1)
        live.event_count += len(turn) + 1

    def _history(self, live: _Live) -> list[pb.HistoryEvent]:
        return events_of([*(self._saved_turns(live.id) if live.saved_turns else ()), *live.unsaved])

    def _saved_turns(self, instance_id: str) -> list[bytes]:
        return outlast(partial(self._hub.turns, instance_id))

    def _await(self, live: _Live, event: pb.HistoryEvent) -> None:
        if event.HasField("timerCreated"):
            self.turns.meter.timers += 1
            # A microsecond late, so that rounding never shows the orchestration a time before the timer's.
            due = event.timerCreated.fireAt.ToMicroseconds() / 1e6 + 2e-6
            heapq.heappush(self._timers, (due, next(self._timer_numbers), live, event))
        else:
            self.turns.meter.activities += 1
            self._after_commit.append(partial(self._submit, live, event))

    def _end(self, live: _Live, end: pb.ExecutionCompletedEvent) -> None:
        """Its children and running activities go on, as they do on Azure."""
        live.ended = True
        self._pending.pop(live, None)
        self.turns.forget(live.id)
        self._commit.ended.append((clock.seconds(), end.SerializeToString(), live.id))
        if live.parent:
            self.send(live.parent[0], events.child_ended(live.parent[1], end))

    def _save(self, commit: Commit) -> bool:
        """Keep trying, since the batch's results exist nowhere else. False if the host stops first."""
        for failures in itertools.count():
            try:
                self._hub.commit(commit)
                return True
            except Exception as error:
                if failures % 20 == 0:
                    _log.error("Waiting to commit. %s", redact(str(error)))
            if self._stopping:
                break
            time.sleep(0.5)
        self._stopped = True
        return False

    def _finish(self, commit: Commit) -> None:
        for instance_id, _, _ in commit.turns:
            live = self._live[instance_id]
            live.saved_turns += len(live.unsaved)
            live.unsaved.clear()
        for _, _, instance_id in commit.ended:
            del self._live[instance_id]
        ready, self._after_commit = self._after_commit, []
        for action in ready:
            action()
        if commit.ended:
            with self.changed:
                self.changed.notify_all()

    def _submit(self, live: _Live, scheduled: pb.HistoryEvent) -> None:
        self._unfinished_activities += 1
        self._workers.submit(Job(live.root, partial(self._run_activity, live, scheduled)))

    def _run_activity(self, live: _Live, scheduled: pb.HistoryEvent, job: Job) -> None:
        """On a worker's thread."""
        event = None if self._stopping else self._call(scheduled.eventId, scheduled.taskScheduled)
        job.thread = None
        self._messages.put(partial(self._activity_ended, live, event, job))

    def _call(self, number: int, task: pb.TaskScheduledEvent) -> pb.HistoryEvent:
        if task.name not in self._activities:
            return events.task_failed(number, "FunctionNotFound", f"the app has no function '{task.name}'.")
        try:
            result = self._app.invoke(
                self._activities[task.name], self._converter.deserialize(task.input.value)
            )
            text = self._converter.serialize(result) or ""
            limits.check_payload(len(text), "The activity's result")
        except BaseException as error:
            return events.task_failed(
                number, type(error).__name__, redact(f"{type(error).__name__}: {error}")
            )
        return events.task_completed(number, text)

    def _activity_ended(self, live: _Live, event: pb.HistoryEvent | None, job: Job) -> None:
        self._unfinished_activities -= 1
        self._workers.note_end(job)
        if event is not None:
            self._deliver(live, event)

    def stop(self, grace: float) -> bool:
        """Start no more activities, give the running ones `grace` seconds, and say whether they all ended."""
        self._stopping = True
        deadline = time.monotonic() + grace
        while self._unfinished_activities and self._thread.is_alive() and time.monotonic() < deadline:
            time.sleep(0.005)
        idle = not self._unfinished_activities
        self._messages.put(partial(setattr, self, "_stopped", True))
        self._thread.join(timeout=5)
        self._workers.close()
        if self._thread.is_alive():  # Pipeline code that never yields.
            return False
        self.turns.close()
        return idle


_ID_IN_USE = pb.ExecutionCompletedEvent(
    orchestrationStatus=pb.ORCHESTRATION_STATUS_FAILED,
    failureDetails={
        "errorType": "AlreadyExists",
        "errorMessage": "An orchestration with that id is running.",
    },
)
