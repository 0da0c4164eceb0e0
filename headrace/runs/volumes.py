"""How much data a step moved, read from its output in Python's spelling or in ADF's."""

from typing import Any, cast

from headrace.runs.responses import Volume

READ_FROM_LARGE_OUTPUTS = ("copy", "lookup", "sql", "script", "delete")
"""The step types whose output is worth fetching for its counters alone."""

_COUNTERS = {
    "rowsread": "rowsRead",
    "rowscopied": "rowsWritten",
    "rowsaffected": "rowsWritten",
    "recordsaffected": "rowsWritten",
    "rowsskipped": "rowsSkipped",
    "dataread": "bytesRead",
    "datawritten": "bytesWritten",
    "filesread": "filesRead",
    "fileswritten": "filesWritten",
    "filesdeleted": "filesDeleted",
}


def volume_of(step_type: str, output: Any) -> Volume | None:
    """The counters that the output has, or None."""
    if step_type.lower() == "lookup":
        rows = _rows_looked_up(output)
        return None if rows is None else {"rowsRead": rows}
    if not isinstance(output, dict):
        return None
    named = ((_COUNTERS.get(key.replace("_", "").lower()), value) for key, value in output.items())
    return cast(Volume, {name: n for name, n in named if name and type(n) is int and n >= 0}) or None


def _rows_looked_up(output: Any) -> int | None:
    match output:
        case list():
            return len(output)
        case {"count": int(count)}:
            return count
        case {"firstRow": dict()}:
            return 1
    return None
