"""Judges from a loop's code and objects whether running it in shards could show.

What is certain to show keeps the loop in place. What is only likely is a hazard, which keeps it in place
if it fits there. For what is merely possible, the loop gets a trial and is watched: see `trial.py`.
"""

import pickle
from collections.abc import Iterable
from types import CellType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from headrace.engine.loops.kinds import SCALARS, any_mutable, is_users
from headrace.engine.loops.pickling import Variables, written
from headrace.engine.loops.reach import Reach
from headrace.engine.runtime.scheduler import Beside


class StaysInPlace(Exception):
    """The loop cannot be moved to shards without that showing. The text says why, to follow "because"."""


class Doubts(NamedTuple):
    hazard: str | None = None
    """Why shards are likely to show, to follow "because"."""
    about_module: bool = False
    """Whether the loop may change module-level state."""
    about_variables: bool = False
    """Whether it may change its function's variables."""


class Copied(NamedTuple):
    """What a shard would get a copy of."""

    names: list[str]
    """Of the function's variables."""
    objects: dict[int, Any]
    is_shared: bool
    """Whether more than one item can get at an object that can be changed."""


def judge(reach: Reach, copied: Copied, beside: Iterable[Beside], *, is_parallel: bool) -> Doubts:
    """Raises StaysInPlace."""
    in_module = module_objects(reach)
    _check_module_state(reach, in_module, copied)
    if copied.objects and reach.asks_for_identity:
        raise StaysInPlace("it uses id(), which is different for a copy")
    changeable = [name for name, objects in in_module.items() if any_mutable(objects.values())]
    hazards = [
        *(_hazard_beside(_reach_of(others), reach, copied) for others in beside),
        _module_hazard(reach, changeable),
        _waiting_hazard(reach, copied) if is_parallel else None,
        _order_hazard(reach, copied),
    ]
    return Doubts(
        next(filter(None, hazards), None),
        about_module=reach.may_change and bool(changeable or reach.namespace_variables),
        about_variables=bool(reach.rebound) or (reach.may_change and copied.is_shared),
    )


def module_objects(reach: Reach) -> dict[str, dict[int, Any]]:
    """The objects in each module-level value that is more than a number or a text."""
    found: dict[str, dict[int, Any]] = {}
    # Functions that turn up among the objects may use further values.
    while names := [name for name in reach.module_values if name not in found]:
        for name in names:
            is_scalar = isinstance(reach.module_values[name], SCALARS)
            found[name] = {} if is_scalar else _objects_in(name.strip(), reach.module_values[name], reach)
    return found


def _objects_in(name: str, value: Any, reach: Reach) -> dict[int, Any]:
    variables = Variables()
    variables.number(name, CellType(value))
    try:
        writer = written(variables.cells, variables)
    except Exception as error:
        raise StaysInPlace(f"'{name}', which it uses, cannot be stored ({error})") from None
    for code in writer.code:
        reach.add(code)
    if writer.has_changing_method or reach.rebound & set(variables.names[1:]):
        raise StaysInPlace(f"it may change '{name}'")
    return writer.objects()


def _check_module_state(reach: Reach, in_module: dict[str, dict[int, Any]], copied: Copied) -> None:
    """A shard works on the module's own objects, so a change there could not be taken back."""
    # `insert` or `update` on an object of the user's own may well change nothing. That is only a hazard.
    own_objects = {name for name, value in reach.module_values.items() if is_users(type(value).__module__)}
    if changed := (reach.changed_module_names - own_objects) | reach.assigned_module_names:
        name = min(changed)
        raise StaysInPlace("it changes an attribute of a class" if name == "cls" else f"it changes '{name}'")
    for name, objects in in_module.items():
        if any(key in copied.objects and type(each) is not tuple for key, each in objects.items()):
            raise StaysInPlace(
                f"it reaches '{name.strip()}' both by that name and through a variable or an item"
            )


def _module_hazard(reach: Reach, changeable: list[str]) -> str | None:
    suspects = reach.suspects
    if names := suspects & reach.namespace_variables:
        return f"it may change an attribute of '{min(names)}'"
    for name in changeable:
        value = reach.module_values[name]
        if _first_part(name) in suspects or Reach(value, looks_inside=True).changes_itself(reach):
            return f"it may change '{name.strip()}'"
    return None


def _first_part(name: str) -> str:
    return name.strip().partition(".")[0]


def _waiting_hazard(reach: Reach, copied: Copied) -> str | None:
    """An item that waits for what a later one does would wait for ever, as their shards take turns."""
    changed = reach.waits and (reach.rebound | reach.suspects) & set(copied.names)
    return f"its items may wait for each other to change '{min(changed)}'" if changed else None


def _order_hazard(reach: Reach, copied: Copied) -> str | None:
    if all(map(keeps_its_order, copied.objects.values())):
        return None
    used = (name for name, value in reach.variables_not_just_searched() if _has_unstable_set(value))
    return next((f"a copy of the set in '{name}' would be in another order" for name in used), None)


def _has_unstable_set(value: Any) -> bool:
    return not all(map(keeps_its_order, written([CellType(value)], Variables()).objects().values()))


def keeps_its_order(value: Any) -> bool:
    """False for a set of numbers whose copy is in another order. Other sets differ by process anyway."""
    if type(value) not in (set, frozenset) or not set(map(type, value)) <= {int, float}:
        return True
    return list(pickle.loads(pickle.dumps(value))) == list(value)


_reaches: WeakKeyDictionary[Beside, Reach] = WeakKeyDictionary()


def _reach_of(others: Beside) -> Reach:
    """Worked out once, however many of the branches have a loop."""
    if others not in _reaches:
        _reaches[others] = Reach(*others.code, looks_inside=True)
    return _reaches[others]


def _hazard_beside(others: Reach, own: Reach, copied: Copied) -> str | None:
    """A shard would not see what those change while it runs, nor they what it changes."""
    module_names = {*map(_first_part, own.module_values), "cls"}
    if changed := (others.rebound & set(copied.names)) | (others.changed_module_names & module_names):
        raise StaysInPlace(f"'{min(changed)}' is changed while other code runs beside it")
    has_module_state = not all(isinstance(value, SCALARS) for value in own.module_values.values())
    if not (others.may_change and (has_module_state or any_mutable(copied.objects.values()))):
        return None
    used = ", ".join(f"'{name}'" for name in copied.names if name != "run") or "its items"
    return f"it or the code that runs beside it may change what it uses ({used})"
