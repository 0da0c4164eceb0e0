"""The language's functions."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module

from headrace.adf.expressions.functions.registry import Function
from headrace.engine.authoring.declarations import declared


@cache
def functions() -> Mapping[str, Function]:
    """By name in lower case. Each module declares its own, and an app without JSON never loads them."""
    for module in ("arithmetic", "collections", "conversion", "dates", "logic", "text", "xml"):
        import_module(f"{__name__}.{module}")
    return {each.name.lower(): each for each in declared(Function)}
