"""Runs today's code over the earlier run's outcomes, changing nothing, to see what it still asks for.

Every recorded step ends as it did then, failures included. Reads that finished writes depend on are
really made again. A branch that comes to any other step stops there. So an edit, or a read that now
gives something else, shows as a finished step that was not asked for, before the rerun has begun.
"""

import contextvars
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, cast

from durabletask import task

from headrace.core import clock
from headrace.core.options import Options
from headrace.engine.authoring.activity import Activity
from headrace.engine.authoring.body import run_body
from headrace.engine.loops.items import item_key
from headrace.engine.reruns import bookkeeping
from headrace.engine.reruns.decisions import Verdict
from headrace.engine.reruns.plan import new_item_id
from headrace.engine.reruns.rereading import Rereading
from headrace.engine.reruns.tree import Block, Node
from headrace.engine.reruns.work import (
    has_written,
)
from headrace.engine.runtime.instance import Fatal, Instance, Scope
from headrace.engine.runtime.messages import Reply, StepRequest
from headrace.engine.runtime.recall import Earlier, Plan
from headrace.engine.runtime.scheduler import Future
from headrace.engine.runtime.steps import OpenStep
from headrace.engine.values.packing import Values, used_by_step
from headrace.state.records import Error, PlanRef, RunSpec, StepRecord

type ReadNow = Callable[[Activity[..., Any], StepRequest], Reply | None]
"""Runs a step at once. It gives None for one that would do more than read."""

_MAY_ONLY_READ = ("lookup", "get_metadata", "getmetadata", "sql", "script")


@dataclass
class _Context:
    """All that an instance needs of Durable if it takes no action. A replay logs and records nothing."""

    instance_id: str
    current_utc_datetime: datetime
    is_replaying: bool = True


class Rehearsal:
    def __init__(
        self, plan_id: str, run_id: str, rereading: Rereading, reads: dict[str, Reply], read_now: ReadNow
    ) -> None:
        """`reads` has the answers of the reads that have been made, and is added to."""
        self.plan_id = plan_id
        self.places: dict[Node, str] = {}
        """The steps that the code asked for, and where."""
        self.indexes: dict[Block, int | None] = {}
        """Where each earlier item now is in its loop's list. None if it is gone."""
        self.read_again: dict[Block, dict[str, Earlier]] = {}
        self.failed_reads: list[tuple[str, Error]] = []
        self.never_reused: set[str] = set()
        self.read_only: list[Node] = []
        self.new_names: set[str] = set()
        """Those of the steps that the earlier run did not have."""
        self._run_id, self._decisions, self._reads = run_id, rereading.decisions, reads
        self._rereading, self._read_now = rereading, read_now

    def run(self, spec: RunSpec, block: Block) -> None:
        context = cast(task.OrchestrationContext, _Context(self._run_id, clock.now()))
        instance = Instance(context, self._run_id, spec)
        instance.rehearsal = self
        scope = Scope("", spec.seed, spec.pipeline, plan=_Rehearsed(self, spec.seed, block))
        try:
            # A context of its own, since a child is rehearsed in the middle of its parent.
            contextvars.Context().run(instance.run_offline, run_body(instance), scope)
        except Fatal:
            return  # The steps that it did not come to are asked about.

    async def activity(self, step: OpenStep, target: Activity[..., Any], call: StepRequest) -> None:
        plan, options = cast(_Rehearsed, step.outer.plan), target.chosen
        if (node := plan.nodes.get(step.record.id)) is None:
            self.new_names.add(call.name)
            may_read = options.read_only or (target.notes_effects and options.type.lower() in _MAY_ONLY_READ)
            if not (
                may_read and plan.expects_writes and self._read(step, plan, target, call, plan.due(step))
            ):
                await Future()
            return
        self._note_options(node, options)
        if node in self._rereading.read_first:
            self._read(step, plan, target, call, node)

    async def child(self, step: OpenStep, options: Options, spec: RunSpec) -> None:
        if (node := cast(_Rehearsed, step.outer.plan).nodes.get(step.record.id)) is None:
            await Future()
            return
        self._note_options(node, options)
        if self._decisions.is_open(node):
            spec.seen_as, spec.seed = node.child_seen_as, node.blocks[0].id
            self.run(spec, node.blocks[0])

    async def unrecorded(self, target: Activity[..., Any], call: StepRequest) -> Reply:
        return self._read_now(target, call) or await Future[Reply]()

    def _note_options(self, node: Node, options: Options) -> None:
        if not options.reuse:
            self.never_reused.add(node.step.id)
        if options.read_only and node.effects is None:
            self.read_only.append(node)

    def _read(
        self,
        step: OpenStep,
        plan: "_Rehearsed",
        target: Activity[..., Any],
        call: StepRequest,
        before: Node | None,
    ) -> bool:
        """Give the step a new answer, if it turns out to be a plain read. The code sees the old time."""
        if (reply := self._reads.get(call.step_id) or self._read_now(target, call)) is None:
            return False
        self._reads[call.step_id] = reply
        if reply.error:
            self.failed_reads.append((f"'{call.name}'", reply.error))
            return False
        was = Earlier.outcome_of(before.step) if before else Earlier()
        step.earlier = self.read_again.setdefault(plan.block, {})[call.step_id] = Earlier(
            status="Succeeded",
            end=was.end,
            order=was.order,
            output=self._corrected(call, before, reply.output) if before else reply.output,
            effects=reply.effects,
            was_read_again=True,
        )
        return True

    def _corrected(self, call: StepRequest, read: Node, new: str | None) -> str | None:
        if (loop := self._rereading.bookkeeping.get(read)) is None or not (read.step.output and new):
            return new
        with used_by_step(values := Values(call.group)):
            rows = bookkeeping.corrected(read, loop, values.unpack(read.step.output), values.unpack(new))
            return values.pack(rows, hide=call.secret_output)

    def is_expected(self, node: Node) -> bool:
        is_kept = self._decisions.verdicts[node] in (Verdict.KEEP, Verdict.OPEN, Verdict.RETRY)
        return is_kept and has_written(node) and not node.is_optional

    def is_open(self, node: Node) -> bool:
        return self._decisions.is_open(node)


class _Rehearsed:
    """The plan of one scope, straight from the earlier run's steps."""

    def __init__(
        self, rehearsal: Rehearsal, scope_id: str, block: Block | None, owner: Node | None = None
    ) -> None:
        self.scope_id, self.block = scope_id, block or Block(scope_id)
        self.nodes = {node.step.id: node for node in self.block.nodes}
        self.start = self.block.nodes[0].start if self.block.nodes else None
        self.ref = PlanRef(rehearsal.plan_id)
        self._rehearsal = rehearsal
        self._unasked = dict(self.nodes)
        self._blocks = [each for each in owner.blocks if each.index is not None] if owner else []
        self._items = {each.index: each for each in self._blocks}

    @property
    def expects_writes(self) -> bool:
        return any(map(self._rehearsal.is_expected, self._unasked.values()))

    def due(self, step: OpenStep) -> Node | None:
        """The earlier read that this one, with other arguments, takes the place of."""
        for node in self._unasked.values():
            if node.is_read and (node.step.name, node.step.type) == (step.record.name, step.record.type):
                return self._unasked.pop(node.step.id)
        return None

    def step(self, record: StepRecord, place: str) -> Earlier | None:
        if (node := self._unasked.pop(record.id, None)) is None:
            return None
        self._rehearsal.places[node] = place
        earlier = Earlier.outcome_of(node.step)
        if not node.is_work and earlier.status != "TimedOut":
            earlier.status = None
        return earlier

    def inner(self, step_id: str) -> Plan:
        node = self.nodes.get(step_id)
        node = node if node and self._rehearsal.is_open(node) else None
        block = next((each for each in node.blocks if each.index is None), None) if node else None
        return _Rehearsed(self._rehearsal, step_id, block, node)

    def match_items(self, items: Sequence[Any]) -> None:
        """By value. Those that are left are paired by index and then in order, as corrected rows would be."""
        if not self._blocks:
            return
        by_value: dict[str | None, deque[Block]] = {}
        for block in self._blocks:
            by_value.setdefault(block.key, deque()).append(block)
        by_value.pop(None, None)
        by_index, self._items = self._items, {}
        for index, item in enumerate(items):
            if same := by_value.get(item_key(item)):
                self._items[index] = same.popleft()
        left = dict.fromkeys(self._blocks)
        for block in self._items.values():
            del left[block]
        for index in range(len(items)):
            if index not in self._items and by_index.get(index) in left:
                self._items[index] = by_index[index]
                del left[by_index[index]]
        self._items |= zip(
            (index for index in range(len(items)) if index not in self._items), left, strict=False
        )
        self._rehearsal.indexes |= dict.fromkeys(self._blocks) | {
            block: index for index, block in self._items.items()
        }

    def item(self, index: int) -> Plan:
        block = self._items.get(index)
        scope_id = block.id if block else new_item_id(self._rehearsal.plan_id, self.scope_id, index)
        return _Rehearsed(self._rehearsal, scope_id, block)

    def guard(self) -> None:
        return None

    def ran(self, record: StepRecord) -> float | None:
        return next((node.start for node in self._unasked.values()), None)
