"""How each type of ADF activity is run: the built-in ones, and those that a project handles itself."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from headrace.adf.graph import Activity
from headrace.adf.handlers import Handler, Handles
from headrace.engine.authoring.project import current_project
from orchestrators.adf.frame import Frame

if TYPE_CHECKING:
    from orchestrators.adf.tasks.runner import Runner

type Control = Callable[[Frame, Activity], Awaitable[Any]]


@dataclass(frozen=True)
class ActivityType:
    """A type that nothing runs has neither a control, a task nor a handler."""

    name: str
    control: Control | None = None
    """Pipeline code that runs it and records its step. A Fail from before that is recorded for it."""
    required: tuple[str, ...] = ()
    """The properties that `headrace check` requires of a control activity."""
    task: str | None = None
    """Its Runner in `tasks/` as `module:Class`, so that starting the app does not import it."""
    handler: Handler | None = None
    """The function from `@handles`, which takes the place of the control or the task."""

    def runner(self) -> type["Runner"]:
        runner: type[Runner] = resolve_name(f"orchestrators.adf.tasks.{self.task}")
        return runner


class ActivityTypes:
    """The part of a Project that knows the activity types. Names match in any letter case."""

    def __init__(self, built_in: Iterable[ActivityType], handled: Iterable[Handles]) -> None:
        self._types: dict[tuple[str, str], ActivityType] = {
            (each.name.lower(), ""): each for each in built_in
        }
        for each in handled:
            usual, key = self.named(each.type), (each.type.lower(), (each.name or "").lower())
            # A function can take the place of a child run, but not of the flow of control.
            if usual.control is None or usual.name == "ExecutePipeline":
                self._types[key] = replace(usual, handler=each.handler)

    def named(self, type: str) -> ActivityType:
        return self._types.get((type.lower(), "")) or ActivityType(type)

    def of(self, activity: Activity) -> ActivityType:
        return self._types.get((activity.kind, activity.name.lower())) or self.named(activity.type)


def type_of(activity: Activity) -> ActivityType:
    """How the current project runs this activity."""
    project = current_project()
    found = project.part(ActivityTypes).of(activity)
    # A test replaces a child run by the child's body instead, as it does in Python.
    stand_in = None if found.control else project.stand_ins.for_task(activity.name, activity.type)
    return replace(found, handler=stand_in) if stand_in else found


def control_for(activity: Activity) -> Control | None:
    found = type_of(activity)
    return None if found.handler else found.control


def runner_for(type_name: str) -> type["Runner"]:
    return current_project().part(ActivityTypes).named(type_name).runner()
