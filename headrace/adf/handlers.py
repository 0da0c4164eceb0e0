"""Users' Python functions for the activities that Headrace does not run itself."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from headrace.engine.authoring.activity import Activity, activity

type Handler = Callable[..., Any]

_handlers: dict[tuple[str, str | None], tuple[object, Handler]] = {}


def handles(type: str, *, name: str | None = None) -> Callable[[Handler], Handler]:
    """Run this function for every ADF activity of the type, or only for those called `name`.

    It is given a `Task`, and what it returns is the activity's output. A plain function runs as an
    activity. An `async def` is pipeline code, so it can await steps, `sleep` and `until`.
    """

    def register(function: Handler) -> Handler:
        is_ready = isinstance(function, Activity) or inspect.iscoroutinefunction(function)
        handler = function if is_ready else activity(function)
        _handlers[type.lower(), name and name.lower()] = (sys.modules.get(function.__module__), handler)
        return handler

    return register


def handler_for(type: str, name: str) -> Handler | None:
    for key in ((type.lower(), name.lower()), (type.lower(), None)):
        module, handler = _handlers.get(key, (None, None))
        # A project that has been reloaded, or failed to import, leaves its old entries behind.
        if handler is not None and sys.modules.get(handler.__module__) is module:
            return handler
    return None
