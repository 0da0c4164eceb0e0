"""The semaphore behind a cap on simultaneous runs.

It is one record of the runs that hold its permits, changed only by compare-and-swap, and a ticket for each
run that waits, in the order of their creation. Every caller hands out the free permits and wakes those
runs, so there is no coordinator that could fail. A holder that ended without leaving, because it was
terminated or its replay broke, is found by asking Durable.

A run that ends while one of its steps is still stopping keeps its permit. Nothing announces that step's
end, so the first run in the queue is asked to poll.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import msgspec

from headrace.core import clock
from headrace.core.stored import encode
from headrace.engine.runtime.client import Client
from headrace.state import LAST, Entry, state
from headrace.state.stopping import is_holding_up, still_running
from headrace.triggers.attached import is_going
from headrace.triggers.events import wake
from headrace.triggers.stored import FORMAT, Stored, Versioned

_TICKET = "ticket:"
_NESTED = "gates"
"""The partition that lists the waiting children of runs that hold a permit somewhere."""
_CHECK_SECONDS = 10


class _Permits(Versioned, kw_only=True):
    limit: int
    limit_from: float
    """Of two limits the later counts, so that a run queued before a deployment does not undo it."""
    checked: float
    holders: list[str] = []  # noqa: RUF012 - msgspec gives each record its own.
    departures: int = 0
    """Changes the record, so that whoever was about to admit the departed run has to look again."""
    stopping: list[str] = []  # noqa: RUF012
    """The holders that have ended, and stay only until their steps have."""


class _Nested(Versioned, kw_only=True):
    semaphore: str = msgspec.field(name="gate")
    ticket: str
    above: list[str]


def ticket_of(run_id: str, created: float) -> str:
    return f"{_TICKET}{int(created * 1e6):017d}:{run_id}"


def _run_of(ticket: str) -> str:
    return ticket.split(":", 2)[2]


def _permits(semaphore: str) -> Stored[_Permits]:
    return Stored(f"gate:{semaphore}", "places", _Permits)


@dataclass(frozen=True)
class Semaphore:
    id: str
    limit: int

    @property
    def event(self) -> str:
        return f"admitted-{self.id}"

    @property
    def _stored(self) -> Stored[_Permits]:
        return _permits(self.id)

    def queue(self, ticket: str) -> None:
        state().insert(self._stored.partition, Entry(ticket, b""), sync=False)

    def enter(self, client: Client, ticket: str, created: float, above: list[str]) -> bool:
        """Queue up, and say whether the run has a permit. `above` are capped runs that wait for it."""
        run_id = _run_of(ticket)
        first = _Permits(format=FORMAT, limit=self.limit, limit_from=created, checked=clock.seconds())
        if run_id in self._stored.read_or_create(first).holders:
            return True
        self.queue(ticket)
        if above:
            nested = _Nested(format=FORMAT, semaphore=self.id, ticket=ticket, above=above)
            state().put(_NESTED, [Entry(run_id, encode(nested))])
        return run_id in self.admit(client, created, present=run_id)

    def leave(self, client: Client, ticket: str) -> None:
        """Give up the permit, or the wait for one."""
        self._drop([ticket])
        if self._stored.read():
            self._release([_run_of(ticket)])
            self.admit(client, 0)
            self._ask_to_look(client)

    def waits_for_steps(self, ticket: str) -> bool:
        """Whether this is the run that has to look when a holder's steps have stopped."""
        permits = self._stored.read()
        return bool(permits and permits.stopping) and self._first_tickets(1) == [ticket]

    def _ask_to_look(self, client: Client) -> None:
        for ticket in self._first_tickets(1) if (permits := self._stored.read()) and permits.stopping else ():
            wake(client, _run_of(ticket), self.event, is_certain=False)

    def admit(self, client: Client, as_of: float, present: str | None = None) -> list[str]:
        """Hand out the free permits, and give the holders. `as_of` is when this limit was declared."""
        if (permits := self._stored.read()) is None:
            return []
        if stopped := [run_id for run_id in permits.stopping if not still_running(run_id)]:
            self._release(stopped)
        self._release_dead(client, permits)
        while True:
            tickets, holders = self._stored.change(lambda permits: self._fill(permits, as_of))
            admitted = [_run_of(ticket) for ticket in tickets if _run_of(ticket) != present]
            dead = [run for run in admitted if not (wake(client, run, self.event) or is_going(client, run))]
            self._drop(tickets)  # Only now, so that the next caller repeats a wake that a crash cut off.
            if not dead:
                if tickets and permits.stopping:  # The run that was looking may have got in.
                    self._ask_to_look(client)
                return holders
            self._release(dead)

    def _fill(self, permits: _Permits, as_of: float) -> tuple[list[str], list[str]]:
        """Gives the tickets of the holders that may not know yet, and the holders."""
        if permits.limit != self.limit and as_of > permits.limit_from:
            permits.limit, permits.limit_from = self.limit, as_of
        admitted = []
        for ticket in self._first_tickets(max(permits.limit, len(permits.holders)) + 1):
            if _run_of(ticket) in permits.holders:
                admitted.append(ticket)
            elif len(permits.holders) < permits.limit:
                admitted.append(ticket)
                permits.holders.append(_run_of(ticket))
            else:
                admitted += self._break_deadlock(permits)
                break
        return admitted, permits.holders

    def _first_tickets(self, count: int) -> list[str]:
        entries = state().scan(self._stored.partition, _TICKET, _TICKET + LAST)
        return [entry.key for entry in islice(entries, count)]

    def _break_deadlock(self, permits: _Permits) -> list[str]:
        """If no holder can end before a child gets in here, let one in above the limit."""
        waiting = [msgspec.json.decode(entry.body, type=_Nested) for entry in state().scan(_NESTED)]
        here = [child for child in waiting if child.semaphore == self.id]
        unwoken = [child for child in here if _run_of(child.ticket) in permits.holders]
        here, waiting = ([child for child in each if child not in unwoken] for each in (here, waiting))
        if here and _is_stuck(permits, waiting, {self.id}):
            unwoken.append(min(here, key=lambda child: (-len(child.above), child.ticket)))
            permits.holders.append(_run_of(unwoken[-1].ticket))
        return [child.ticket for child in unwoken]

    def _release_dead(self, client: Client, permits: _Permits) -> None:
        is_full = len(permits.holders) >= permits.limit
        if is_full and abs(clock.seconds() - permits.checked) > _CHECK_SECONDS and self._first_tickets(1):
            self._stored.change(lambda permits: setattr(permits, "checked", clock.seconds()))
            if dead := [run_id for run_id in permits.holders if not is_going(client, run_id)]:
                self._release(dead)

    def _release(self, run_ids: Collection[str]) -> None:
        """Free the permits of runs that have ended, or keep them for the steps that are still stopping."""
        gone = {run_id for run_id in run_ids if not is_holding_up(run_id, "The next run in its queue")}

        def release(permits: _Permits) -> None:
            permits.holders = [run_id for run_id in permits.holders if run_id not in gone]
            ended = {*permits.stopping, *run_ids}
            permits.stopping = [run_id for run_id in permits.holders if run_id in ended]
            permits.departures += 1

        self._stored.change(release)

    def _drop(self, tickets: list[str]) -> None:
        # Deleting what is not there costs Table Storage several calls, and SQLite a flush.
        for partition, keys in ((self._stored.partition, tickets), (_NESTED, list(map(_run_of, tickets)))):
            if found := [key for key in keys if state().get(partition, key)]:
                state().delete(partition, found)


def _is_stuck(permits: _Permits | None, waiting: list[_Nested], stuck: set[str]) -> bool:
    """Whether the semaphore is full of runs that each wait for a child at such a semaphore."""
    if permits is None or len(permits.holders) < permits.limit:
        return False
    return all(
        any(
            semaphore in stuck or _is_stuck(_permits(semaphore).read(), waiting, stuck | {semaphore})
            for semaphore in {child.semaphore for child in waiting if holder in child.above}
        )
        for holder in permits.holders
    )
