"""Decides from the records, for each step of the earlier run, whether it is reused or runs again."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum

from headrace.core.effects import FILES, Effect
from headrace.engine.reruns import failures, questions
from headrace.engine.reruns.failures import Links, is_opened, loads_data
from headrace.engine.reruns.touches import Touches, get_in_each_others_way
from headrace.engine.reruns.tree import Block, Node
from headrace.engine.reruns.work import changes_data, is_note, only_adds_given_rows, work_areas, writes_in


class Verdict(Enum):
    KEEP = "Its outcome is reused."
    KEEP_UNLESS_HANDLER = "It is reused, unless the failure happens again."
    OPEN = "Some of the steps inside it run again."
    RETRY = "It had not succeeded."
    READ = "It only reads, so a correction is picked up."
    REDO = "It depends on a step that runs again."
    RESTORE = "What it read or wrote has been changed since."
    CHOSEN = "The rerun was asked to repeat it."
    NEVER_REUSED = "It is marked reuse=False."
    HANDLER = "It dealt with the failure, and runs again if the code comes to it."

    @property
    def is_kept(self) -> bool:
        return self in (Verdict.KEEP, Verdict.KEEP_UNLESS_HANDLER)

    @property
    def is_repeat(self) -> bool:
        """Whether it runs as if for the first time, under a new key."""
        return self in (Verdict.REDO, Verdict.RESTORE, Verdict.CHOSEN, Verdict.NEVER_REUSED, Verdict.HANDLER)


@dataclass
class Wishes:
    """What the user, today's code and earlier rounds of planning add to the records."""

    allow: tuple[str, ...] = ()
    from_step: str | None = None
    never_reused: set[str] = field(default_factory=set)
    repeated: set[str] = field(default_factory=set)
    """Finished steps that the user has agreed to repeat, for a reason that the records do not show."""
    raised_again: set[str] = field(default_factory=set)
    """The pipeline's own `raise`s that today's code and data lead to again."""
    reads_again: bool = True
    reads_further: bool = True
    """Whether to try the reads that only notes, or a loop's own bookkeeping, stand between."""


@dataclass(frozen=True)
class _Upstream:
    """What runs anew among the steps that a step waited for."""

    any: bool = False
    chosen: bool = False
    repeats: bool = False
    """Whether one of them had finished before, so that it may undo what came after it."""
    unknown: bool = False
    """Whether the effects of one of them are not known."""
    only_collected: bool = True
    """Whether all of them are failures that the code had noted and gone on from."""

    def __or__(self, other: "_Upstream") -> "_Upstream":
        if other is _NOTHING or other == self:
            return self
        return _Upstream(
            self.any or other.any,
            self.chosen or other.chosen,
            self.repeats or other.repeats,
            self.unknown or other.unknown,
            self.only_collected and other.only_collected,
        )


_NOTHING = _Upstream()


class Decisions:
    def __init__(self, tree: Block, wishes: Wishes) -> None:
        self.verdicts: dict[Node, Verdict] = {}
        self.downstream: set[Node] = set()
        """The steps that waited for one that runs anew."""
        self.handlers: set[Node] = set()
        """The steps that a failure started which is now tried again."""
        self.after_repeat: set[Node] = set()
        self.repeated_writes: list[Node] = []
        """Finished writes that have to run again, which the user has not agreed to yet."""
        self._wishes = wishes
        self.has_restored = False
        self._restored: list[Touches[Node]] = [Touches()]
        """What is restored in the run, and in each item around the step that is being decided."""
        self._work_areas: dict[tuple[str, str], bool] = {}
        self._is_in_done_item = False
        self._retried = set(failures.failures_to_retry(tree))
        self._collected: set[Node] = set()
        self.undecided: set[Node] = set()
        """The pipeline's own `raise`s that may be due to failures which it had collected."""
        for raised, whole in list(failures.own_raises(tree, self._retried)):
            collected = set(failures.collected_failures(whole))
            if raised.step.id in wishes.raised_again or raised.step.type == "Item":
                self._collected |= collected  # Otherwise the rerun could only fail in the same way.
            if collected:
                self.undecided.add(raised)
        self._retried |= self._collected
        self._around: list[Touches[Node]] = []
        """What runs anew in the blocks around the one that is being decided."""
        self._earlier_items: list[Touches[Node]] = []
        """What runs anew in the items before it, of loops that run in sequence."""
        self.written = writes_in(tree)
        self._decide(tree, _NOTHING, Touches(), is_handler=False)

    def is_open(self, node: Node) -> bool:
        """Whether its inner steps each have a verdict of their own."""
        return not node.is_work or (is_opened(node) and self.verdicts[node] is Verdict.RETRY)

    def decided(self, block: Block) -> Iterator[Node]:
        for node in block.nodes:
            yield node
            for inner in node.blocks if self.is_open(node) else ():
                yield from self.decided(inner)

    def _decide(self, block: Block, outer: _Upstream, anew: Touches[Node], *, is_handler: bool) -> _Upstream:
        """`anew` gathers the effects of the steps that run anew. Gives what the block adds upstream."""
        links = Links(block)
        handlers = failures.closing_handlers(block, links)
        flowing: dict[Node, _Upstream] = {}
        added = _NOTHING
        for node in block.nodes:
            upstream = outer
            for earlier in links.before(node):
                upstream |= flowing.get(earlier, _NOTHING)
            if node.step.id == self._wishes.from_step:
                upstream |= _Upstream(any=True, chosen=True, repeats=True, only_collected=False)
            # ADF takes a Completed path after a failure too. A line in a log there does not depend on it.
            is_log = only_adds_given_rows(node) and any(map(self._is_retried_failure, links.before(node)))
            seen = replace(upstream, only_collected=True) if is_log and not upstream.repeats else upstream
            own = self._decide_node(node, seen, anew, is_handler=is_handler or node in handlers)
            flowing[node], added = upstream | own, added | own
            if node.has_failed and not self.verdicts[node].is_kept:
                handlers.update(links.handlers_of(node)[0])
        return added

    def _is_retried_failure(self, node: Node) -> bool:
        return node.step.escaped and node in self._retried

    def _decide_node(
        self, node: Node, upstream: _Upstream, anew: Touches[Node], *, is_handler: bool
    ) -> _Upstream:
        if upstream.any:
            self.downstream.add(node)
        if upstream.repeats:
            self.after_repeat.add(node)
        is_retried = node in self._retried and not upstream.chosen
        if not node.is_work or (is_opened(node) and is_retried and not is_handler):
            inner = self._decide_inside(node, upstream, anew, is_handler=is_handler)
            is_open = inner.any or upstream.chosen
            verdict = Verdict.RETRY if is_retried else Verdict.OPEN if is_open else Verdict.KEEP
            self.verdicts[node] = verdict
            if is_retried or upstream.chosen:
                inner |= replace(upstream, any=True, only_collected=node in self._collected)
            return inner
        self.verdicts[node] = verdict = self._verdict_of_work(node, upstream, anew, is_handler=is_handler)
        if is_handler:
            self.handlers.add(node)
        if verdict is Verdict.RESTORE:  # It puts back what the steps after it found, so those stand.
            self._restored[-1].add((each for each in node.effects or () if each.is_write), node)
            self.has_restored = True
            return _NOTHING
        if verdict.is_kept or verdict is Verdict.READ or (verdict is Verdict.HANDLER and is_note(node)):
            return _NOTHING
        anew.add(node.effects or (), node)
        return _Upstream(
            any=True,
            chosen=upstream.chosen,
            repeats=verdict.is_repeat and changes_data(node),
            unknown=node.effects is None,
            only_collected=node in self._collected
            or (verdict is Verdict.HANDLER and upstream.only_collected),
        )

    def _decide_inside(
        self, node: Node, upstream: _Upstream, anew: Touches[Node], *, is_handler: bool
    ) -> _Upstream:
        added = _NOTHING
        earlier_items: Touches[Node] = Touches()
        self._around.append(anew)
        outer = self._work_areas, self._is_in_done_item
        restored: Touches[Node] = Touches()
        for block in node.blocks:
            own: Touches[Node] = Touches()
            self._restored.append(Touches())
            if block.index is not None:
                self._work_areas = outer[0] | work_areas(block) if earlier_items else outer[0]
                self._is_in_done_item = block.ended_well
            if node.is_sequential:
                # Items stand alone, unless they are known to use the same data or an earlier one was chosen.
                self._earlier_items.append(earlier_items)
            chosen = added if added.chosen and node.is_sequential else _NOTHING
            added |= self._decide(block, upstream | chosen, own, is_handler=is_handler)
            if node.is_sequential:
                self._earlier_items.pop()
            earlier_items.update(own)
            restored.update(self._restored.pop())
        self._restored[-1].update(restored)
        self._work_areas, self._is_in_done_item = outer
        self._around.pop()
        anew.update(earlier_items)
        if node.is_sequential:
            self._mark_later_items(node)
        return added

    def _mark_later_items(self, loop: Node) -> None:
        is_later = False
        for block in loop.blocks:
            nodes = list(self.decided(block))
            self.downstream.update(nodes if is_later else ())
            is_later = is_later or any(self.verdicts[node] is Verdict.RETRY for node in nodes)

    def _verdict_of_work(
        self, node: Node, upstream: _Upstream, anew: Touches[Node], *, is_handler: bool
    ) -> Verdict:
        allow, step = self._wishes.allow, node.step
        if upstream.chosen:
            return Verdict.CHOSEN if any(node.finished_work()) else Verdict.RETRY
        is_restored = step.status == "Succeeded" and not is_handler and self._changes_restored_data(node)
        if step.id in self._wishes.repeated or node.must_run or is_restored:
            is_known = node.effects is not None and step.status == "Succeeded" and not upstream.repeats
            return Verdict.RESTORE if is_known else Verdict.REDO
        if step.id in self._wishes.never_reused and step.status == "Succeeded":
            return Verdict.READ if node.is_read else Verdict.NEVER_REUSED
        is_handler = is_handler or node.is_optional
        is_loading = node.effects is not None and loads_data(node)
        is_adding = not node.effects or any(each.kind in ("append", "update") for each in node.effects)
        # One that failed may have done its work all the same, which only its key can show.
        if is_handler and not is_loading and not (is_adding and node in self._retried):
            is_row = step.status == "Succeeded" and all(each.kind == "append" for each in node.effects or ())
            return Verdict.KEEP_UNLESS_HANDLER if is_row and node.effects else Verdict.HANDLER
        if node in self._retried and not (upstream.repeats and changes_data(node)):
            return Verdict.RETRY
        if not self._depends(node, upstream, anew, is_handler=is_handler):
            return Verdict.RETRY if node in self._retried else Verdict.KEEP
        if not changes_data(node):
            return Verdict.READ if node.is_read and step.status == "Succeeded" else Verdict.REDO
        if is_handler and not is_adding:
            return Verdict.HANDLER
        if questions.KEEP in allow and questions.REPEAT not in allow:
            return Verdict.RETRY if node in self._retried else Verdict.KEEP
        only_removes = bool(node.effects) and all(each.kind == "remove" for each in node.effects or ())
        if questions.REPEAT not in allow and not only_removes:
            self.repeated_writes.append(node)
        return Verdict.RESTORE if self._only_fills_work_areas(node) and not upstream.any else Verdict.REDO

    def _only_fills_work_areas(self, node: Node) -> bool:
        writes = [(each.store, each.path) for each in node.effects or () if each.is_write]
        return bool(writes) and node.step.status == "Succeeded" and self._work_areas.keys() >= set(writes)

    def _changes_restored_data(self, node: Node) -> bool:
        """Then the change has to be made again too. To add rows to it takes none away."""
        if node.effects is None:
            return any(self._restored) and not (node.step.reports or self._is_in_done_item)
        return any(
            get_in_each_others_way(effect, other)
            for effect in node.effects
            if effect.is_write
            for restored in self._restored
            for other, _ in restored.meeting(effect)
        )

    def _depends(self, node: Node, upstream: _Upstream, anew: Touches[Node], *, is_handler: bool) -> bool:
        """Whether it might have done something else, had the steps that run anew before it done so then."""
        effects = node.effects
        if upstream.any:
            # Only the code that goes on from a failure that it has noted may have nothing to do with it.
            if not (upstream.only_collected or is_handler):
                return True
            if effects is None or (upstream.unknown and any(effect.store for effect in effects)):
                return True
            if not any(effect.store for effect in effects):  # A message or a wait.
                return is_handler
            # A table that it read may be a view of one that is written anew.
            databases = (
                Effect("read", each.store, is_prefix=True) for each in effects if self._may_read_view(each)
            )
            if any(
                other.is_write
                for each in databases
                for near in (anew, *self._around)
                for other, _ in near.meeting(each)
            ):
                return True
        # After a failure, adding to the failed step's table may have been in place of that step.
        is_strict = upstream.any and not upstream.repeats and loads_data(node)
        return any(
            get_in_each_others_way(effect, other) or (is_strict and other.kind == effect.kind == "append")
            for touches in (*self._earlier_items, *((anew, *self._around) if upstream.any else ()))
            for effect in effects or ()
            # A staging table that an item fills for itself holds nothing of the items before it.
            if upstream.any or not self._work_areas.get((effect.store, effect.path))
            for other, _ in touches.meeting(effect)
        )

    def _may_read_view(self, effect: Effect) -> bool:
        """What the run has written to is a table."""
        is_table = effect.kind == "read" and effect.store not in ("", FILES)
        return is_table and not any(self.written.meeting(Effect("read", effect.store, effect.path)))
