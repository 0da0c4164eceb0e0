"""Finds where clean-up, or a later run, has touched what a rerun would reuse or overwrite."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from headrace.core import codec
from headrace.core.effects import FILES, Effect, value_key
from headrace.engine.reruns.decisions import Decisions, Verdict, changes_data, is_note, known_writes
from headrace.engine.reruns.touches import Touches
from headrace.engine.reruns.tree import Block, Node, load_tree
from headrace.engine.reruns.writes import Write, writes_by_others
from headrace.engine.values.packing import Values
from headrace.state import records, state
from headrace.state.records import RunRecord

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
        self._decisions = decisions
        self._look(tree, [], None)

    def _look(self, block: Block, around: list[_Before], owner: Block | None) -> _Before:
        """`owner` is the block that a handler's inner steps count towards."""
        decisions, here = self._decisions, _Before()
        for node in block.nodes:
            if decisions.is_open(node):
                is_handler = node.step.handles is not None and node in decisions.downstream
                inner_owner = owner or (block if is_handler else None)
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
            if not verdict.is_kept and verdict is not Verdict.HANDLER:
                here.anew.add(node.effects or (), node)
        written = (
            [
                each
                for node in block.nodes
                for work in node.finished_work()
                for each in known_writes(work.effects)
            ]
            if block.removed
            else []
        )
        for effect in block.removed:  # By the clean-up of an earlier try, which this one did not come to.
            if not any(effect.overlaps(other) and other.kind != "remove" for other in written):
                self._check_sources(effect, "an earlier clean-up", [*around, here], block)
        return here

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
            self._check_effect(work, effect, before, block, is_handler=is_handler)

    def _check_effect(
        self, work: Node, effect: Effect, before: list[_Before], block: Block, *, is_handler: bool
    ) -> None:
        kept = [
            node
            for each in before
            for other, nodes in each.kept.meeting(effect)
            for node in nodes
            if other.kind != "remove" or effect.kind != "remove"
            # A log's row may be brought up to date.
            if not (effect.kind == "update" and is_note(node))
        ]
        if is_handler and effect.kind == "remove":
            kept += (node for each in before for node in each.kept_writers if node.effects is None)
        self.undone += (Touched(node, effect, work.label) for node in kept)
        if effect.kind == "remove":
            self._check_sources(effect, work.label, before, block if is_handler else None)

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


def _by(write: Write) -> str:
    return f"the run {write.run_id} of '{write.pipeline}'"


def kept_but_rewritten(tree: Block, decisions: Decisions, lineage: str | None) -> Iterator[Touched]:
    """The reused steps whose work another run has since replaced, removed or added to."""
    own = {node.run_id for node in tree.walk()}
    for node in decisions.decided(tree):
        if decisions.is_open(node) or decisions.verdicts[node] not in (Verdict.KEEP, Verdict.RETRY):
            continue
        for work in node.finished_work():
            for effect in known_writes(work.effects):
                later = (
                    writes_by_others(effect, work.step.end or 0, lineage) if effect.kind != "remove" else []
                )
                for write in later:
                    is_undone = effect.kind == "replace" or write.effect.kind in ("replace", "remove")
                    if is_undone and write.run_id not in own:
                        yield Touched(node, effect, _by(write))


def overwrites(
    tree: Block, decisions: Decisions | None, since: float, lineage: str | None
) -> Iterator[tuple[Node, Effect, Write]]:
    """The writes that would land on a later run's. Without `decisions`, every step runs again."""
    own = {node.run_id for node in tree.walk()}
    for node in decisions.decided(tree) if decisions else tree.walk():
        verdict = decisions.verdicts[node] if decisions else Verdict.CHOSEN
        if node.is_work and not verdict.is_kept and not (decisions and decisions.is_open(node)):
            for effect in known_writes(node.effects):
                later = [
                    write for write in writes_by_others(effect, since, lineage) if write.run_id not in own
                ]
                yield from ((node, effect, write) for write in later[-1:])


def likely_overwrites(run: RunRecord, tree: Block, since: float) -> Iterator[tuple[Effect, RunRecord]]:
    """What later runs of the pipeline have changed, and this one has yet to come to.

    Each step also checks its own writes when it runs. This is so that the question comes before any of them.
    """
    reached = {each for node in tree.walk() for each in known_writes(node.effects) if each.kind == "replace"}
    for later in islice(_later_runs(run, since), _LATER_RUNS_READ):
        own = _given_to(later) - _given_to(run)
        steps = (work for node in load_tree(later).nodes for work in node.finished_work())
        for effect in (each for work in steps for each in known_writes(work.effects)):
            is_in_the_way = effect.kind != "append" and (effect.kind, effect.store) != ("remove", FILES)
            if is_in_the_way and effect not in reached and not _is_its_own(effect, own):
                yield effect, later


def _is_its_own(effect: Effect, own: set[str]) -> bool:
    """Whether the path or the rows are named after a date, an id, or what only that run was given."""
    if {key for _, key in effect.rows} & set(map(value_key, own)):
        return True
    path = "/".join(effect.path.casefold().split("/")[-4:])
    return any(text in effect.path.casefold() for text in own) or bool(re.search(r"\d{4}|[\da-f]{8}", path))


def _later_runs(run: RunRecord, since: float) -> Iterator[RunRecord]:
    wanted = {"pipeline": run.spec.pipeline, "status": "Succeeded"}
    for entry in state().scan(records.INDEX, end=records.index_key(since), where=wanted):
        later = records.load_run(records.decode_summary(entry.body).id)
        if (
            later
            and later.spec.lineage not in (None, run.spec.lineage)
            and later.spec.created > run.spec.created
        ):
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
