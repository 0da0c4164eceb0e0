"""Paths into JSON documents: `$.a.b`, `$['a'][0]['b']` or plain `a.b`."""

import re
from functools import lru_cache
from typing import Any

from headrace.core.errors import Fail

type Path = tuple[str | int, ...]

_STEP = re.compile(
    r"""\.?\[(?:'(?P<single>.*?)'|"(?P<double>.*?)"|(?P<index>-?\d+))\]|\.?(?P<bare>[^.\[\]*]+)"""
)


@lru_cache(maxsize=1024)
def parse_path(path: str) -> Path:
    rest = path[1:] if is_rooted(path) else path
    rest = rest.removesuffix("[*]").removesuffix(".")
    steps: list[str | int] = []
    position = 0
    while position < len(rest):
        step = _STEP.match(rest, position)
        if step is None or step.lastgroup is None:
            raise Fail(
                f"The path {path!r} cannot be read from {rest[position:]!r} on. "
                "Write it like $.data.items or $['data'][0]['name'].",
                "InvalidPath",
            )
        steps.append(int(step["index"]) if step["index"] else step[step.lastgroup])
        position = step.end()
    return tuple(steps)


def is_rooted(path: str) -> bool:
    """`$id` is a key that begins with a dollar sign; `$.id` starts at the root."""
    return path == "$" or path.startswith(("$.", "$["))


def select(document: Any, path: str) -> Any:
    """The value at the path, or None when there is none."""
    return follow(document, parse_path(path))


def follow(value: Any, steps: Path, default: Any = None) -> Any:
    for step in steps:
        if type(value) is not (list if isinstance(step, int) else dict):
            return default
        try:
            value = value[step]  # type: ignore[index]
        except LookupError:
            return default
    return value
