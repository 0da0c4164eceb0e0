"""Lets an activity have its step finished by pipeline code."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, cast


@dataclass(frozen=True)
class Continuation:
    function: Callable[..., Awaitable[Any]]
    args: tuple[Any, ...]


def continue_with[*Args, R](function: Callable[[*Args], Awaitable[R]], *args: *Args) -> R:
    """Return this from an activity to finish its step in the pipeline, as `await function(*args)`.

    It is for work that turns out to need timers or several activity calls. `function` is a
    module-level async function and follows the rules of pipeline code.
    """
    return cast(R, Continuation(function, args))
