"""What decorators such as `@activity` leave on a module, for the Project to collect.

A module keeps its own declarations, so they go when it is reloaded or fails to import.
"""

import sys
from collections.abc import Hashable
from types import ModuleType

_ATTRIBUTE = "__headrace_declarations__"


def declare(module: str, key: Hashable, declaration: object) -> None:
    """Note it on the module of that name, in place of an earlier one of its type and key."""
    if module in sys.modules:
        vars(sys.modules[module]).setdefault(_ATTRIBUTE, {})[type(declaration), key] = declaration


def declared[T](kind: type[T]) -> list[T]:
    """Those of that type in all loaded modules. Of two with one key, the one imported last counts."""
    found: dict[Hashable, object] = {}
    for module in list(sys.modules.values()):
        # Looking into a subclass of ModuleType could make a lazy module load.
        if type(module) is ModuleType and _ATTRIBUTE in vars(module):
            found |= vars(module)[_ATTRIBUTE]
    return [each for each in found.values() if isinstance(each, kind)]
