"""What the engine lends to a running step."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from headrace.core.current_step import FileWatcher, Step, as_step
from headrace.engine.authoring.project import current_project
from headrace.engine.values.packing import step_values
from headrace.engine.values.rows import Rows
from headrace.state import state
from headrace.state.leases import leasing


class _Services:
    values = staticmethod(step_values)
    state = staticmethod(state)
    leasing = staticmethod(leasing)
    collect_rows = staticmethod(Rows.collect)

    def file_watchers(self) -> Sequence[FileWatcher]:
        return current_project().file_watchers


def running_as(step: Step) -> AbstractContextManager[None]:
    """Run the block as that step."""
    return as_step(step, _Services())
