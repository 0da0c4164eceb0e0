"""What the engine lends to a running step."""

from contextlib import AbstractContextManager

from headrace.core.current_step import Step, as_step
from headrace.engine.values.packing import step_values
from headrace.engine.values.rows import Rows
from headrace.state import state
from headrace.state.leases import leasing


class _Services:
    values = staticmethod(step_values)
    state = staticmethod(state)
    leasing = staticmethod(leasing)
    collect_rows = staticmethod(Rows.collect)


def running_as(step: Step) -> AbstractContextManager[None]:
    """Run the block as that step."""
    return as_step(step, _Services())
