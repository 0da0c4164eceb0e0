"""What a shard gives back: its results where a copy of them will do, and always the log of its steps."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from headrace.core.outages import shielded
from headrace.core.stored import Record, encode
from headrace.engine.runtime.instance import Instance
from headrace.engine.runtime.messages import Loop
from headrace.engine.runtime.recall import Playback, ShardLog
from headrace.engine.values.packing import Values
from headrace.state import records
from headrace.state.records import Error, StepRecord


class Outcome(Record):
    started: int
    """How many of its items it has started. The others are still to be run."""
    log: str
    results: str | None = None
    """None if the parent has to work them out, by going through the items again with the log."""
    errors: list[Error] = []  # noqa: RUF012 - msgspec gives each record its own.
    changed: str | None = None
    """What the items have changed outside the loop's function."""
    has_ended: bool = True
    """Whether each item that it started has ended."""
    secrets: list[str] = []  # noqa: RUF012


class FinishedItems(NamedTuple):
    """The outcome of a shard of format 1, which has no log."""

    results: list[Any] | None
    """None if it had changed its variables."""
    errors: list[Error]
    started: int


def stored_outcome(values: Values, outcome: Outcome) -> str:
    outcome.secrets = values.export()
    return values.pack_text(encode(outcome).decode(), sealed=bool(outcome.secrets))


def load_outcome(values: Values, stored: str) -> Outcome | FinishedItems:
    if (text := values.unpack_text(stored)).startswith("["):
        results, errors, settled, changes, _ = values.unpack(stored)
        return FinishedItems(None if changes else results, msgspec.convert(errors, list[Error]), settled)
    outcome = msgspec.json.decode(text, type=Outcome)
    values.absorb(outcome.secrets)
    return outcome


def stored_log(values: Values, log: ShardLog) -> str:
    """By reference, since it is seldom read. The values in it are already sealed where they need to be."""
    log.steps = [
        msgspec.structs.replace(step, input=None, attempts=[], after=(), items=None) for step in log.steps
    ]
    return values.by_reference(encode(log).decode())


def playback_of(values: Values, log: ShardLog | str) -> Playback:
    logs = list(_with_inner(values, log))
    return Playback(
        [step for each in logs for step in each.steps],
        {key: reply for each in logs for key, reply in each.replies.items()},
        {position for each in logs for position in each.barriers},
        is_complete=all(each.is_complete for each in logs),
    )


def _with_inner(values: Values, log: ShardLog | str) -> Iterator[ShardLog]:
    """Inner shards come first: nothing waited for them but the end of their loop."""
    if isinstance(log, str):
        log = msgspec.json.decode(values.unpack_text(log), type=ShardLog)
    for inner in log.inner:
        yield from _with_inner(values, inner)
    yield log


def item_position(loop: Loop, index: int) -> str:
    return f"{loop.position}.{index:07d}."


@shielded
def recorded_steps(instance: Instance, loop: Loop, first: int, count: int) -> list[StepRecord]:
    """The steps of those items as the run's record has them, in the order of their ending."""
    bounds = item_position(loop, first), item_position(loop, first + count)
    return in_order_of_ending(records.load_steps(instance.run_id, *bounds))


def in_order_of_ending(steps: Iterable[StepRecord]) -> list[StepRecord]:
    # Format 1 has no `order`, but results came in much as the workers finished them.
    return sorted(
        steps, key=lambda step: (step.end or 0, step.order, (step.attempts and step.attempts[-1].ended) or 0)
    )


def barriers_of(loop: Loop, first: int, count: int) -> list[str]:
    """For a shard that ran with nothing beside it: its first item, and the one after its last."""
    return [item_position(loop, first), item_position(loop, first + count)]
