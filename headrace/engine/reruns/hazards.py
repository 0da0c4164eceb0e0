"""Finds where clean-up, or a later run, has touched what a rerun would reuse or overwrite."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from headrace.core import codec
from headrace.core.effects import FILES, Effect, value_key
from headrace.engine.authoring.specs import is_of_another_window
from headrace.engine.reruns.decisions import (
    Decisions,
    Verdict,
    changes_data,
    finished_in,
    is_note,
    known_writes,
)
from headrace.engine.reruns.failures import loads_data
from headrace.engine.reruns.touches import Touches
from headrace.engine.reruns.tree import Block, Node, load_tree
from headrace.engine.reruns.writes import Write, changes_by_others, writes_by_others
from headrace.engine.values.packing import Values
from headrace.state import records, state
from headrace.state.records import RunRecord, RunSpec

_LATER_RUNS_READ = 2
_MOST_ARGUMENTS_COMPARED = 200


class Touched(NamedTuple):
    step: Node
    """The step whose data it is."""
    effect: Effect | None
    """None where it is not known what was touched."""
    by: str


@dataclass
class _Before:
    """What the steps that came before a block, or in it, have done or are to do."""

    kept: Touches[Node] = field(default_factory=Touches)
    anew: Touches[Node] = field(default_factory=Touches)
    kept_writers: list[Node] = field(default_factory=list)


class CleanUp:
    """What ran after the failure, or is to be repeated, and may have undone earlier steps."""

    def __init__(self, tree: Block, decisions: Decisions) -> None:
        self.undone: list[Touched] = []
        """Steps that would be reused."""
        self.emptied_sources: list[Touched] = []
        """Steps that run again, and read what is gone."""
        self.undone_tries: set[Node] = set()
        """Failed steps whose work, had they done it all the same, is gone by the time they run again."""
        self.removed: dict[Block, list[Effect]] = {}
        self.reset_flags: list[Node] = []
        """Updates that a handler has overwritten, which no step is yet known to read."""
        self._decisions = decisions
        whole = self._look(tree, [], None)
        self.loaded = _reused_loads(tree, decisions, whole.anew)
        """The files and folders that reused steps have loaded, each with the time."""

    def _look(self, block: Block, around: list[_Before], owner: Block | None) -> _Before:
        """`owner` is the block that a handler's inner steps count towards."""
        decisions, here = self._decisions, _Before()
        for node in block.nodes:
            if decisions.is_open(node):
                is_handler = node.step.handles is not None and node in decisions.downstream
                inner_owner = owner or (block if is_handler else None)
                self.undone += _replaced_by_later_items(node, decisions)
                for inner in [self._look(each, [*around, here], inner_owner) for each in node.blocks]:
                    here.kept.update(inner.kept)
                    here.anew.update(inner.anew)
                    here.kept_writers += inner.kept_writers
                continue
            verdict = decisions.verdicts[node]
            if verdict is Verdict.HANDLER or node in decisions.downstream:
                for work in [node] if verdict is Verdict.HANDLER else node.finished_work():
                    self._check(work, verdict, [*around, here], owner or block)
            if verdict in (Verdict.KEEP, Verdict.RETRY) and node not in decisions.downstream:
                for work in filter(changes_data, node.finished_work()):
                    here.kept.add((each for each in work.effects or () if each.is_write), node)
                    here.kept_writers.append(node)
            if verdict is Verdict.RETRY and node in decisions.after_repeat:
                self._check_repeats_before(node, [*around, here])
            if not (verdict.is_kept or verdict is Verdict.HANDLER or node in decisions.bookkeeping):
                here.anew.add(node.effects or (), node)
        for effect in block.removed:  # By the clean-up of an earlier try, which this one did not come to.
            self._check_earlier_clean_up(effect, [*around, here], block)
        return here

    def _check_earlier_clean_up(self, effect: Effect, before: list[_Before], block: Block) -> None:
        writers = [
            work
            for work in finished_in(block)
            if any(effect.overlaps(each) and each.kind != "remove" for each in known_writes(work.effects))
        ]
        if effect.kind == "update" and all(work.step.reused for work in writers):
            self._check_effect("an earlier clean-up", effect, before, block, is_handler=True)
        elif not writers:
            self._check_sources(effect, "an earlier clean-up", before, block)

    def _check_repeats_before(self, node: Node, before: list[_Before]) -> None:
        met = (
            other
            for effect in known_writes(node.effects)
            for each in before
            for other, _ in each.anew.meeting(effect)
        )
        if node.effects is None or any(other.kind in ("remove", "replace") for other in met):
            self.undone_tries.add(node)

    def _check(self, work: Node, verdict: Verdict, before: list[_Before], block: Block) -> None:
        is_handler = verdict is Verdict.HANDLER
        if is_handler and work.step.reports and is_note(work):
            effects = known_writes(work.effects)
        elif is_handler and work.effects is None:
            writers = [node for each in before for node in each.kept_writers if not is_note(node)]
            self.undone += (Touched(node, None, work.label) for node in writers)
            return
        else:
            undoing = ("remove", "replace", "update") if is_handler else ("remove",)
            effects = [each for each in work.effects or () if each.kind in undoing]
        for effect in (each for each in effects if each.kind != "append"):
            self._check_effect(work.label, effect, before, block, is_handler=is_handler)

    def _check_effect(
        self, by: str, effect: Effect, before: list[_Before], block: Block, *, is_handler: bool
    ) -> None:
        kept = [
            node
            for each in before
            for other, nodes in each.kept.meeting(effect)
            for node in nodes
            if other.kind != "remove" or effect.kind != "remove"
        ]
        is_read = any(other.kind == "read" for each in before for other, _ in each.anew.meeting(effect))
        if effect.kind == "update" and not is_read:
            # A log's row may be brought up to date. A flag that was reset matters only if it is read.
            flags = [node for node in kept if is_note(node) and _has_kind(node, "update")]
            kept = [node for node in kept if not is_note(node)]
            self.reset_flags += flags
            self.removed.setdefault(block, []).extend([effect] * bool(flags))
        if is_handler and effect.kind == "remove":
            kept += (node for each in before for node in each.kept_writers if node.effects is None)
        self.undone += (Touched(node, effect, by) for node in kept)
        if effect.kind == "remove":
            self._check_sources(effect, by, before, block if is_handler else None)

    def _check_sources(self, removal: Effect, by: str, before: list[_Before], block: Block | None) -> None:
        anew = [(other, nodes[0]) for each in before for other, nodes in each.anew.meeting(removal)]
        if writers := [node for other, node in anew if other.is_write]:
            self.undone_tries.update(writers)
            return
        if block is not None:
            self.removed.setdefault(block, []).append(removal)
        # A step that misses its one file fails by itself, and putting the file back is the usual repair.
        readers = (node for other, node in anew if other.is_prefix or other.store != FILES)
        self.emptied_sources += (Touched(node, removal, by) for node in readers)


def _has_kind(node: Node, kind: str) -> bool:
    return any(effect.kind == kind for effect in node.effects or ())


def _replaced_by_later_items(loop: Node, decisions: Decisions) -> Iterator[Touched]:
    """What a failed item has put in a table or a file that every item fills anew, such as a staging table."""
    replaced: Touches[Node] = Touches()
    for block in reversed(loop.blocks if len(loop.blocks) > 1 else []):
        done = [work for work in finished_in(block) if work not in decisions.handlers]
        for work in done if not block.ended_well else ():
            if decisions.verdicts.get(work) is Verdict.KEEP:
                for effect in (each for each in known_writes(work.effects) if each.kind != "remove"):
                    later = (nodes[0] for _, nodes in replaced.meeting(effect) if nodes[0].end > work.end)
                    yield from (Touched(work, effect, node.label) for node in islice(later, 1))
        for work in done:
            writes = known_writes(work.effects)
            replaced.add(
                (each for each in writes if each.kind in ("replace", "remove") and not each.rows), work
            )


def _reused_loads(tree: Block, decisions: Decisions, anew: Touches[Node]) -> dict[Effect, float]:
    """Without the places that the run writes itself, or that a step which runs anew is to load."""
    reused = [work for work in finished_in(tree) if decisions.verdicts.get(work) is Verdict.KEEP]
    loads: Touches[Node] = Touches()
    written: Touches[Node] = Touches()
    for work in reused:
        loads.add((each for each in work.effects or () if each.kind == "read" and loads_data(work)), work)
        written.add((each for each in known_writes(work.effects) if each.kind != "remove"), work)
    in_done_items = {
        inner for node in tree.walk() for block in node.blocks if block.ended_well for inner in block.nodes
    }
    return {
        read: work.end
        for work in reused
        for read in work.effects or ()
        if (read.kind, read.store) == ("read", FILES) and (read.is_prefix or work not in in_done_items)
        if any(loads.meeting(read)) and not any(written.meeting(read))
        if all(other.kind == "remove" for other, _ in anew.meeting(read))
    }


def _by(write: Write) -> str:
    return f"the run {write.run_id} of '{write.pipeline}'"


def kept_but_rewritten(tree: Block, decisions: Decisions, spec: RunSpec) -> Iterator[Touched]:
    """The reused steps whose work another run has since replaced, removed or added to.

    Also the reused reads of what a later run of this pipeline has written, such as a watermark.
    """
    own, lineage = {node.run_id for node in tree.walk()}, spec.lineage
    pipelines = {spec.pipeline, *(node.step.name for node in tree.walk() if node.step.child)}
    unfinished = {node for block in _unfinished_blocks(tree) for node in block.nodes}
    for node in decisions.decided(tree):
        if decisions.is_open(node) or decisions.verdicts[node] not in (Verdict.KEEP, Verdict.RETRY):
            continue
        for effect in node.effects or () if node.is_read and node in unfinished else ():
            for write in writes_by_others(effect, node.step.end or 0, lineage):
                if write.pipeline in pipelines and write.run_id not in own and not node.has_failed:
                    yield Touched(node, effect, _by(write))
        for work in node.finished_work():
            for effect in known_writes(work.effects):
                later = (
                    writes_by_others(effect, work.step.end or 0, lineage) if effect.kind != "remove" else []
                )
                for write in later:
                    is_undone = effect.kind == "replace" or write.effect.kind in ("replace", "remove")
                    if is_undone and write.run_id not in own:
                        yield Touched(node, effect, _by(write))


def _unfinished_blocks(block: Block) -> Iterator[Block]:
    """All but the items that have ended well, whose reads nothing that is left depends on."""
    yield block
    for inner in (inner for node in block.nodes for inner in node.blocks):
        if inner.index is None or not inner.ended_well:
            yield from _unfinished_blocks(inner)


def changed_sources(
    tree: Block, decisions: Decisions | None, since: float, lineage: str | None
) -> Iterator[tuple[Node, Effect, Write]]:
    """The reads that would find what another run has changed."""
    for node in _to_run(tree, decisions):
        for effect in (each for each in node.effects or () if each.kind == "read"):
            yield from ((node, effect, write) for write in changes_by_others(effect, since, lineage)[-1:])


def _to_run(tree: Block, decisions: Decisions | None) -> Iterator[Node]:
    """Without `decisions`, every step runs again."""
    if decisions is None:
        return (node for node in tree.walk() if node.is_work)
    decided = (node for node in decisions.decided(tree) if not decisions.is_open(node))
    return (node for node in decided if not decisions.verdicts[node].is_kept)


def overwrites(
    tree: Block, decisions: Decisions | None, since: float, lineage: str | None
) -> Iterator[tuple[Node, Effect, Write]]:
    """The writes that would land on a later run's."""
    own = {node.run_id for node in tree.walk()}
    for node in _to_run(tree, decisions):
        for effect in known_writes(node.effects):
            later = [write for write in writes_by_others(effect, since, lineage) if write.run_id not in own]
            yield from ((node, effect, write) for write in later[-1:])


def likely_overwrites(
    run: RunRecord, tree: Block, since: float, values: Values
) -> Iterator[tuple[Effect, RunRecord]]:
    """What later runs of the pipeline have changed, and this one has yet to come to.

    Each step also checks its own writes when it runs. This is so that the question comes before any of them.
    """
    reached = {each for node in tree.walk() for each in known_writes(node.effects) if each.kind == "replace"}
    for later in islice((each for each in later_runs(run, since) if each.spec.lineage), _LATER_RUNS_READ):
        own = _given_to(later) - _given_to(run)
        is_other_window = is_of_another_window(run.spec.lineage or "", later.spec.lineage or "")
        steps = finished_in(load_tree(later, theirs := Values(later.spec.group)))
        values.absorb(theirs.export())
        for effect in (each for work in steps for each in known_writes(work.effects)):
            is_in_the_way = effect.kind != "append" and (effect.kind, effect.store) != ("remove", FILES)
            if is_other_window and effect.kind == "remove" and effect.rows:
                continue
            if is_in_the_way and effect not in reached and not _is_its_own(effect, own):
                yield effect, later


def _is_its_own(effect: Effect, own: set[str]) -> bool:
    """Whether the path or the rows are named after a date, an id, or what only that run was given."""
    if {key for _, key in effect.rows} & set(map(value_key, own)):
        return True
    path = "/".join(effect.path.casefold().split("/")[-4:])
    return any(text in effect.path.casefold() for text in own) or bool(re.search(r"\d{4}|[\da-f]{8}", path))


def later_runs(run: RunRecord, since: float) -> Iterator[RunRecord]:
    wanted = {"pipeline": run.spec.pipeline, "status": "Succeeded"}
    for entry in state().scan(records.INDEX, end=records.index_key(since), where=wanted):
        later = records.load_run(records.decode_summary(entry.body).id)
        is_later = later and later.spec.created > run.spec.created
        if later and is_later and (later.spec.lineage or later.summary.id) != run.spec.lineage:
            yield later


def _given_to(run: RunRecord) -> set[str]:
    """Its id, and the texts and numbers in its arguments and its trigger."""
    values, spec = Values(run.spec.group), run.spec
    pending = [codec.as_plain_json(values.unpack_text(spec.arguments)), codec.as_plain_json(spec.trigger)]
    found = {spec.seen_as or run.summary.id}
    while pending and len(found) < _MOST_ARGUMENTS_COMPARED:
        if isinstance(value := pending.pop(), dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif value not in (None, ""):
            found.add(str(value).casefold())
    return found
