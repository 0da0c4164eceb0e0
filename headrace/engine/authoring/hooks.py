"""The two ways to take part in every run of a Project: hooks, and a test's stand-ins."""

from collections.abc import Mapping
from inspect import BoundArguments
from typing import TYPE_CHECKING, Any

from headrace.core.current_step import Step
from headrace.engine.authoring.run import Run
from headrace.state.records import Error, RunSpec, Status

if TYPE_CHECKING:
    from headrace.engine.authoring.activity import Activity
    from headrace.engine.authoring.pipeline import Pipeline


class RunHook:
    """Code that surrounds every run, in the order of `Project.hooks`.

    The async methods are replayed like any pipeline code, so they may depend only on their arguments.
    """

    def recorded(self, run_id: str, spec: RunSpec) -> None:
        """Called by whoever starts a run, before its first step. Not called for an awaited child."""

    async def before(self, run: Run, spec: RunSpec) -> None:
        """The run stays Queued until this returns. Cancelling the run aborts it."""

    async def after(self, run: Run, spec: RunSpec, status: Status, error: Error | None) -> None:
        """Also after a cancellation, but not after broken replay. A failure here is only logged."""

    async def ended(self, run: Run, spec: RunSpec) -> None:
        """Like `after`, but once the record shows the run's end: for letting other runs follow it."""

    def broken(self, run: Run, spec: RunSpec, error: Error) -> None:
        """In place of `after` when the run can take no more steps. It is ordinary code, tried once."""


class StandIns:
    """What a test puts in place of the real work. This base class replaces nothing."""

    def call_activity(self, target: "Activity[..., Any]", step: Step, arguments: BoundArguments) -> Any:
        """Run one try of a recorded step."""
        return target.function(*arguments.args, **arguments.kwargs)

    def child(self, pipeline: "Pipeline[..., Any]") -> "Pipeline[..., Any]":
        """The pipeline to run when this one is called as a child."""
        return pipeline

    def for_task(self, name: str, type: str) -> "Activity[..., Any] | None":
        """An activity to be given the task, in place of this step of a pipeline that is defined as data."""
        return None

    def takes_webhook(self, body: Mapping[str, Any]) -> bool:
        """Whether the running step's request has been dealt with here, so that it must not be sent."""
        return False
