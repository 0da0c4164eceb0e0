"""Users' Python functions for the activities that Headrace does not run itself."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from headrace.engine.authoring.activity import Activity, activity
from headrace.engine.authoring.declarations import declare

type Handler = Callable[..., Any]


@dataclass(frozen=True)
class Handles:
    """One use of `@handles`."""

    type: str
    name: str | None
    handler: Handler


def handles(type: str, *, name: str | None = None) -> Callable[[Handler], Handler]:
    """Run this function for every ADF activity of the `type`, or only for those called `name`.

    It is given a `Task`, and what it returns is the activity's output. A plain function runs as an
    activity. An `async def` is pipeline code, so it can await steps, `sleep` and `until`.

    Raises:
        TypeError: A plain function is not defined at the top of its module.

    Example:
        @handles("DatabricksNotebook")
        def run_notebook(task: Task) -> dict:
            return {"runOutput": task.properties["notebookPath"]}
    """

    def register(function: Handler) -> Handler:
        is_ready = isinstance(function, Activity) or inspect.iscoroutinefunction(function)
        handler = function if is_ready else activity(function)
        declare(function.__module__, (type.lower(), name and name.lower()), Handles(type, name, handler))
        return handler

    return register
