"""What the recorded effects say about the work that a step has done."""

from collections.abc import Iterable

from headrace.core.effects import Effect
from headrace.engine.reruns.touches import Touches
from headrace.engine.reruns.tree import Block, Node


def has_written(node: Node) -> bool:
    """Whether it has finished anything other than reading and waiting."""
    return any(
        work.effects is None or any(effect.kind != "read" for effect in work.effects)
        for work in node.finished_work()
    )


def changes_data(node: Node) -> bool:
    return any(
        work.effects is None or any(effect.is_write for effect in work.effects)
        for work in node.finished_work()
    )


def is_note(node: Node) -> bool:
    """Whether it only tells someone something, or puts given values in a table, as a log does."""
    if node.effects is None or any(effect.is_prefix for effect in node.effects):
        return node.step.reports
    return all(effect.kind in ("append", "update", "send") for effect in node.effects)


def only_adds_given_rows(node: Node) -> bool:
    is_done = node.is_work and node.step.status == "Succeeded"
    return is_done and bool(node.effects) and all(each.kind == "append" for each in node.effects or ())


def finished_in(tree: Block) -> list[Node]:
    """In the order of their ending."""
    return sorted((work for node in tree.nodes for work in node.finished_work()), key=lambda work: work.end)


def writes_in(tree: Block) -> Touches[Node]:
    """The finished writes whose files or tables are known."""
    written: Touches[Node] = Touches()
    for work in finished_in(tree):
        written.add(known_writes(work.effects), work)
    return written


def known_writes(effects: Iterable[Effect] | None) -> list[Effect]:
    return [effect for effect in effects or () if effect.is_write and not effect.is_prefix]


def clears_all(effect: Effect) -> bool:
    """Whether nothing is left of what the file or the table held."""
    return effect.kind in ("replace", "remove") and not (effect.rows or effect.is_prefix)


def work_areas(item: Block) -> dict[tuple[str, str], bool]:
    """The tables and files that it begins by emptying, each with whether it is known to read them after."""
    found: dict[tuple[str, str], bool] = {}
    used: set[tuple[str, str]] = set()
    for effect in (effect for work in finished_in(item) for effect in work.effects or ()):
        area = effect.store, effect.path
        if area not in used and clears_all(effect):
            found[area] = False
        elif area in found and effect.kind == "read":
            found[area] = True
        used.add(area)
    return found
