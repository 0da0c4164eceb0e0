"""Finds the settings and connections that a code pipeline's source names literally."""

import ast
import inspect
import os
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from headrace.engine.authoring.pipeline import CodePipeline
from headrace.http.app_settings import Setting

_HAS_LOCAL_DEFAULT = re.compile(r"storage|sql|(?i:notify(_.*)?)")
_HEADRACE = ("headrace", "activities", "notifications")


def is_set(name: str) -> bool:
    """Whether there is a setting of that name, or with it as a prefix. A Key Vault reference is not read."""
    spellings = (name, name.upper())
    prefixes = tuple(f"{spelling}__" for spelling in spellings)
    return any(value and (key in spellings or key.startswith(prefixes)) for key, value in os.environ.items())


def missing_settings(pipeline: CodePipeline[..., Any]) -> list[str]:
    """Those of the pipeline itself, and of the project's functions, activities and pipelines that it uses."""
    return [name for name in dict.fromkeys(_named_by(pipeline.function, set())) if not is_set(name)]


def _named_by(function: Any, seen: set[Any]) -> Iterator[str]:
    if function in seen or function.__module__.partition(".")[0] in _HEADRACE:
        return
    seen.add(function)
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return
    names = {
        name: value
        for name, value in function.__globals__.items()
        if name not in function.__code__.co_varnames
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            yield from _named_in_call(node, names)
        elif isinstance(value := _value_of(node, names), Setting):
            yield from [value.name] if type(value) is Setting else []
        elif inspect.isfunction(used := inspect.getattr_static(value, "function", value)):
            if used.__module__.partition(".")[0] == function.__module__.partition(".")[0]:
                yield from _named_by(used, seen)
        elif not callable(value):  # Such as a dataset at the top of the module.
            yield from _connection(inspect.getattr_static(value, "connection", None))


def _named_in_call(call: ast.Call, names: dict[str, Any]) -> Iterator[str]:
    callee = _value_of(call.func, names)
    if str(getattr(callee, "__module__", "")).partition(".")[0] not in _HEADRACE:
        return
    given = _arguments(callee, call)
    if callee is Setting and isinstance(name := _value_of(given.get("name"), names), str):
        yield name
    yield from _connection(_value_of(given.get("connection"), names))


def _arguments(callee: Callable[..., Any], call: ast.Call) -> dict[str, ast.expr]:
    keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    with suppress(TypeError, ValueError):
        return inspect.signature(callee).bind_partial(*call.args, **keywords).arguments
    return keywords


def _connection(name: object) -> Iterator[str]:
    # What is no name may be a connection string, which must not be printed.
    if isinstance(name, str) and re.fullmatch(r"[\w. -]+", name) and not _HAS_LOCAL_DEFAULT.fullmatch(name):
        yield name


def _value_of(node: ast.AST | None, names: dict[str, Any]) -> Any:
    """What the expression stands for, if that can be told without running it."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names.get(name)
        case ast.Attribute(owner, name) if inspect.ismodule(module := _value_of(owner, names)):
            return vars(module).get(name)
        case ast.Call(ast.Attribute(owner, "options")):
            return _value_of(owner, names)
    return None
