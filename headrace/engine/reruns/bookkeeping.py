"""Reads a loop's list again although the loop's items have since marked their own rows in it.

The rows of the items that are done stay as they were read. The others are taken as they are now.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.core.effects import SOME_ROWS, value_key
from headrace.engine.reruns.tree import Node
from headrace.engine.reruns.work import (
    known_writes,
)
from headrace.engine.values.rows import Rows

type _Row = Mapping[str, Any]
type _Key = tuple[tuple[str, str], ...]


def corrected(read: Node, loop: Node, old: Any, new: Any) -> Any:
    """The read's result for the rerun. It is `old` unless each of the loop's writes names its row."""
    is_adf = isinstance(old, dict) and isinstance(new, dict)
    old_rows, new_rows = (old.get("value"), new.get("value")) if is_adf else (old, new)
    if not (isinstance(old_rows, Rows) and isinstance(new_rows, Rows) and old_rows):
        return old
    is_done = _marked_rows(read, loop)
    columns = {tuple(column for column, _ in key) for key in is_done}
    if len(columns) != 1 or not (names := columns.pop()) or not all(name in old_rows[0] for name in names):
        return old
    rows = Rows(_merged(old_rows, new_rows, names, is_done))
    return {"count": len(rows), "value": rows} if is_adf else rows


def _marked_rows(read: Node, loop: Node) -> dict[_Key, bool]:
    """The rows that the items have changed, each with whether its item has ended well."""
    return {
        () if SOME_ROWS in write.rows else write.rows: block.ended_well
        for block in loop.blocks
        for node in block.nodes
        for work in node.finished_work()
        for write in known_writes(work.effects)
        if any(map(write.overlaps, read.effects or ()))
    }


def _merged(
    old: Sequence[_Row], new: Sequence[_Row], names: tuple[str, ...], is_done: dict[_Key, bool]
) -> list[_Row]:
    def key(row: _Row) -> _Key:
        return tuple((name, value_key(row.get(name))) for name in names)

    now: dict[_Key, list[_Row]] = {}
    for row in new:
        if not is_done.get(key(row)):
            now.setdefault(key(row), []).append(row)
    # A failed item may have marked its row so that the read no longer finds it.
    unchanged = is_done.keys() - now.keys()
    merged = [each for row in old for each in ([row] if key(row) in unchanged else now.pop(key(row), []))]
    return merged + [row for rows in now.values() for row in rows]
