"""Tells from its code that a user's activity only logs, so that a rerun need not take it for clean-up.

It errs towards no. Anything that could reach a database, a server or another program is not a logger.
"""

import builtins
import dis
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any

from headrace.engine.authoring.activity import Activity
from headrace.engine.loops.kinds import is_users
from headrace.engine.loops.reach import Reach

_HARMLESS_MODULES = frozenset(
    "builtins collections dataclasses datetime email enum headrace json logging math os pathlib pprint re "  # noqa: SIM905
    "smtplib sys textwrap _thread threading time traceback typing warnings".split()
)
_HARMFUL_NAMES = re.compile(
    r"__import__|eval|exec\w*|getattr|function|link|move\w*|popen|posix_spawn\w*|remove\w*|rename\w*|"
    r"rmdir|spawn\w*|system|f?truncate|unlink|write_bytes|write_text|O_\w+"
)
_OVERWRITING_MODE = re.compile(r"[bt]?(?:[wx]|[ar][bt]?\+)[bt+]*")


@lru_cache(maxsize=256)
def only_reports(function: Callable[..., Any]) -> bool:
    """Whether it can do no more than log, print, send mail, and add to the end of a file."""
    reach = Reach(function)
    things = [thing for code, namespace in reach.codes.items() for thing in _outside_things(code, namespace)]
    # Text has a `replace` too, which is harmless.
    may_move_files = any("replace" in code.co_names for code in reach.codes) and any(
        _module_of(thing).partition(".")[0] in ("os", "pathlib", "posix") for thing in things
    )
    is_harmless = all(map(_is_harmless, reach.codes)) and all(map(_is_from_harmless_module, things))
    return bool(reach.codes) and is_harmless and not may_move_files


def _is_harmless(code: CodeType) -> bool:
    texts = (constant for constant in code.co_consts if isinstance(constant, str))
    overwrites = "open" in code.co_names and any(map(_OVERWRITING_MODE.fullmatch, texts))
    return not overwrites and not any(map(_HARMFUL_NAMES.fullmatch, code.co_names))


def _outside_things(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """The module-level values that it uses, and the modules that it imports itself."""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            yield ModuleType(step.argval or "relative")
        elif step.opname == "LOAD_GLOBAL" and step.argval in namespace:
            yield namespace[step.argval]
        elif step.opname == "LOAD_GLOBAL" and not hasattr(builtins, step.argval):
            yield ModuleType("unknown")


def _is_from_harmless_module(thing: object) -> bool:
    if isinstance(thing, Activity):
        return False
    module = _module_of(thing)
    return module.partition(".")[0] in _HARMLESS_MODULES or (
        is_users(module) and not isinstance(thing, ModuleType)
    )


def _module_of(thing: object) -> str:
    if isinstance(thing, ModuleType):
        return thing.__name__
    return str(getattr(thing, "__module__", None) or type(thing).__module__)
