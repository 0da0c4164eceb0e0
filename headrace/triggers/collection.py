"""A project's triggers, and the table of their kinds."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from headrace.core.redaction import redact
from headrace.engine.authoring.pipeline import Pipeline
from headrace.engine.authoring.project import current_project
from headrace.triggers.arrivals import AttachedFileArrival
from headrace.triggers.attached import Attached, described
from headrace.triggers.declarations import FileArrival, Schedule, Window
from headrace.triggers.rules import invalid
from headrace.triggers.schedules import AttachedSchedule
from headrace.triggers.windows import AttachedWindow

_KINDS: dict[type, type[Attached[Any]]] = {
    Schedule: AttachedSchedule,
    Window: AttachedWindow,
    FileArrival: AttachedFileArrival,
}

_log = logging.getLogger("headrace.trigger")


@dataclass(frozen=True)
class Misdeclared:
    name: str
    kind: str
    pipeline: str
    problem: str
    enabled: bool = True

    def __str__(self) -> str:
        of = f" of '{self.pipeline}'" if self.pipeline else ""
        return f"The trigger '{self.name}'{of} will not fire. {self.problem}"


class Triggers:
    """The part of a Project that holds its triggers. A mistake in one never keeps the others from firing."""

    def __init__(self, pipelines: Iterable[Pipeline[..., Any]] = ()) -> None:
        """Start with the triggers that these pipelines declare."""
        self.attached: dict[str, Attached[Any]] = {}
        self.misdeclared: list[Misdeclared] = []
        self.warnings: list[str] = []
        for pipeline in pipelines:
            for declared in pipeline.triggers:
                self.add(pipeline, declared)

    def add(self, pipeline: Pipeline[..., Any], declared: object) -> None:
        kind = next((kind for base, kind in _KINDS.items() if isinstance(declared, base)), None)
        name = str(getattr(declared, "name", None) or f"{pipeline.name}-{kind.suffix if kind else '?'}")
        try:
            if kind is None:
                raise invalid(f"A trigger is a Schedule, a Window or a FileArrival, not {declared!r}.")
            self._attach(pipeline, kind(pipeline.name, name, declared))
        except Exception as error:  # A rule of the user's own can raise anything.
            is_on = bool(getattr(declared, "enabled", True))
            wrong = Misdeclared(name, type(declared).__name__, pipeline.name, redact(described(error)), is_on)
            self.misdeclared.append(wrong)
            _log.log(logging.ERROR if is_on else logging.INFO, "%s", wrong)

    def _attach(self, pipeline: Pipeline[..., Any], trigger: Attached[Any]) -> None:
        if trigger.id in self.attached:
            raise invalid("The pipeline has another trigger of that name. Give this one a `name=`.")
        given = trigger.declared.parameters or {}
        if isinstance(given, Mapping):
            pipeline.check(given)
        elif not callable(given):
            raise invalid(f"`parameters` is a dict or a function of the trigger, not {type(given).__name__}.")
        self.attached[trigger.id] = trigger

    def enabled(self) -> list[Attached[Any]]:
        return [trigger for trigger in self.attached.values() if trigger.declared.enabled]

    def file_triggers(self) -> list[AttachedFileArrival]:
        return [trigger for trigger in self.enabled() if isinstance(trigger, AttachedFileArrival)]


def current_triggers() -> Triggers:
    return current_project().part(Triggers)
