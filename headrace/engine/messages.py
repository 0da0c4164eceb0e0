"""What orchestrations and activities send each other. Histories hold these, so fields are only added."""

from typing import Any

import msgspec

from headrace.runs.records import FORMAT, Error, Record, RunSpec
from headrace.versions import refuse_newer


class Call(Record):
    """The input of an activity function."""

    format: int
    step_id: str
    name: str
    arguments: str
    run_id: str
    pipeline: str
    factory: str
    group: str
    queued: float
    attempt: int = 1
    deadline: float | None = None
    secret_input: bool = False
    secret_output: bool = False
    reuse_from: str | None = None
    internal: bool = False
    position: str = ""

    def __post_init__(self) -> None:
        refuse_newer("The step", self.format, FORMAT)


class Reply(Record):
    """The result of an activity function, a child run or a shard."""

    step_id: str = ""
    output: str | None = None
    error: Error | None = None
    retry_after: float | None = None
    continuation: str | None = None
    started: float | None = None
    ended: float | None = None
    key: str | None = None
    reused: bool = False
    run_stopped: bool = False
    """The work was given up because the record says that the run is cancelled or has ended."""


class Loop(Record):
    """What every stretch of a loop's items has in common."""

    position: str
    id: str
    name: str
    place: str
    leaf: int
    """The most items that a shard runs itself."""
    secret: bool = False
    stops: bool = False
    """Whether the first true result or failure ends it, as in `until`."""


class Shard(Record):
    """The input of an orchestration that runs a stretch of a loop's items."""

    run_id: str
    parent: str
    spec: RunSpec
    loop: Loop
    work: str
    first: int
    limit: int
    report: bool


def to_wire(message: Record) -> dict[str, Any]:
    wire: dict[str, Any] = msgspec.to_builtins(message)
    return wire


def from_wire[M: Record](wire: Any, kind: type[M]) -> M:
    return msgspec.convert(wire, kind)
