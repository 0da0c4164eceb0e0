"""Tells the failures that a rerun tries again from those that the run had dealt with and gone on from."""

from collections.abc import Iterator

from headrace.engine.reruns.tree import Block, Node
from headrace.state.records import OWN_FAILURE


class Links:
    """Which steps of one block waited for which."""

    def __init__(self, block: Block) -> None:
        self._by_id = {node.step.id: node for node in block.nodes}
        self._later: dict[str, list[Node]] = {}
        for node in block.nodes:
            for earlier in node.step.after:
                self._later.setdefault(earlier, []).append(node)

    def before(self, node: Node) -> list[Node]:
        return [self._by_id[each] for each in node.step.after if each in self._by_id]

    def handlers_of(self, failed: Node) -> tuple[list[Node], bool]:
        """The steps that its failure started, and whether other steps came after them."""
        found: dict[Node, None] = {}
        pending, went_on = [failed], False
        while pending:
            for node in self._later.get(pending.pop().step.id, ()):
                is_handler = node.step.handles not in (None, failed.step.handles)
                if not (is_handler or node.step.status == "Skipped"):
                    went_on = True
                elif node not in found:
                    found[node] = None
                    pending.append(node)
        return list(found), went_on


def loads_data(node: Node) -> bool:
    """Whether it takes data from one place to another, or may. A step that failed may have done so too."""
    return any(
        not work.step.reports
        if work.effects is None
        else any(each.kind == "read" for each in work.effects) and any(each.is_write for each in work.effects)
        for work in node.walk()
        if work.is_work
    )


def is_own_raise(node: Node) -> bool:
    return node.has_failed and not node.is_work and not node.blocks


def is_opened(node: Node) -> bool:
    """Whether a rerun goes into it step by step. An activity's own inner steps are its own business."""
    return not node.is_work or (bool(node.step.child) and bool(node.blocks) and not node.step.attempts)


def failures_to_retry(block: Block) -> Iterator[Node]:
    """The steps that ended the block, or were cut off with it, and so on inside those."""
    if block.ended_well:
        return
    links, is_marked = Links(block), any(node.step.escaped for node in block.nodes)
    for node in block.nodes:
        if node.was_cut_off or (node.has_failed and _was_not_dealt_with(node, links, is_marked=is_marked)):
            yield from with_inner_failures(node)


def with_inner_failures(node: Node) -> Iterator[Node]:
    yield node
    for block in node.blocks if is_opened(node) else ():
        yield from failures_to_retry(block)


def _was_not_dealt_with(failed: Node, links: Links, *, is_marked: bool) -> bool:
    handlers, went_on = links.handlers_of(failed)
    has_fallback = any(map(loads_data, handlers))
    if not is_marked:  # The block was cancelled or broke down, so no exception left it.
        return not went_on and not has_fallback
    # Where a fallback has failed, that is the failure, and what has to go on.
    is_in_fallback = has_fallback and any(
        not is_own_raise(node) and (node.step.escaped or node.was_cut_off) for node in handlers
    )
    return failed.step.escaped and not is_in_fallback


def collected_failures(block: Block) -> Iterator[Node]:
    """The failures that the code noted and went on from, with nothing done in their place."""
    links = Links(block)
    for node in block.nodes:
        if node.has_failed and not (is_own_raise(node) or node.step.escaped):
            if not any(map(loads_data, links.handlers_of(node)[0])):
                yield from with_inner_failures(node)
        elif not node.is_work:
            for inner in node.blocks:
                yield from collected_failures(inner)


def own_raises(block: Block, retried: set[Node], whole: Block | None = None) -> Iterator[tuple[Node, Block]]:
    """Each `raise` of the pipeline's own that no failed step led to, with the run or item that it ended."""
    ended = [node for node in block.nodes if node in retried]
    whole, links = whole or block, Links(block)
    led_to = {each for node in ended if not is_own_raise(node) for each in links.handlers_of(node)[0]}
    for node in ended:
        if is_own_raise(node) and node not in led_to:
            yield node, whole
        for inner in node.blocks if is_opened(node) else ():
            is_part_of_it = inner.index is None and not node.step.child
            yield from own_raises(inner, retried, whole if is_part_of_it else None)


def closing_handlers(block: Block, links: Links) -> set[Node]:
    """The steps that the pipeline's own exception started on its way out, as a `finally` does."""
    closing: set[Node] = set()
    went_on: set[Node] = set()
    for node in reversed(block.nodes) if not block.ended_well else ():
        if node.step.handles is None or node in went_on:
            went_on.update(links.before(node))
        elif node.step.handles == OWN_FAILURE:
            closing.add(node)
    return closing
