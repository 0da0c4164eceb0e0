"""Finds out by running it whether a loop changes what its code suggests that it may.

The first items run in place, where a change does no harm. If they change nothing the loop is sharded,
and what a shard could not hand back is compared before and after each shard.
"""

from typing import Any

from headrace.engine.loops import fingerprints, sizes
from headrace.engine.loops.hazards import Doubts

_FEWEST_ITEMS = 10


class Trial:
    def __init__(self, function: Any, doubts: Doubts, *, parallel: int, actions: int) -> None:
        """`actions` is how many the history has so far."""
        self.hazard = doubts.hazard
        self.started = self.ended = 0
        self._function, self._actions_before = function, actions
        self._length = min(max(parallel, _FEWEST_ITEMS), sizes.LONGEST_UNSHARDED)
        self._actions_each: float | None = None
        self._variables = fingerprints.of_variables(function)
        self._module_state = fingerprints.of_module_state(function)

    @property
    def is_over(self) -> bool:
        return self.ended >= self._length

    def actions_each(self, actions: int) -> float:
        """How many durable actions an item takes, as measured when this is first asked."""
        if self._actions_each is None:
            self._actions_each = (actions - self._actions_before) / max(self.started, 1)
        return self._actions_each

    def changed_variable(self) -> str | None:
        return fingerprints.first_difference(self._variables, fingerprints.of_variables(self._function))

    def changed_module_value(self) -> str | None:
        return fingerprints.first_difference(self._module_state, fingerprints.of_module_state(self._function))
