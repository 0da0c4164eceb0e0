"""The app's triggers, as they were declared when it loaded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from headrace.core.redaction import redact
from headrace.engine.authoring.pipeline import Pipeline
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


attached: dict[str, Attached[Any]] = {}
misdeclared: list[Misdeclared] = []
warnings: list[str] = []


def load(pipelines: Iterable[Pipeline[..., Any]]) -> None:
    attached.clear()
    misdeclared.clear()
    warnings.clear()
    for pipeline in pipelines:
        for declared in pipeline.triggers:
            kind = next((kind for base, kind in _KINDS.items() if isinstance(declared, base)), None)
            name = str(getattr(declared, "name", None) or f"{pipeline.name}-{kind.suffix if kind else '?'}")
            try:
                if kind is None:
                    raise invalid(f"A trigger is a Schedule, a Window or a FileArrival, not {declared!r}.")
                _add(pipeline, kind(pipeline.name, name, declared))
            except Exception as error:  # A rule of the user's own can raise anything.
                problem = redact(described(error))
                is_on = bool(getattr(declared, "enabled", True))
                misdeclared.append(Misdeclared(name, type(declared).__name__, pipeline.name, problem, is_on))


def _add(pipeline: Pipeline[..., Any], trigger: Attached[Any]) -> None:
    if trigger.id in attached:
        raise invalid("The pipeline has another trigger of that name. Give this one a `name=`.")
    given = trigger.declared.parameters or {}
    if isinstance(given, Mapping):
        pipeline.check(given)
    elif not callable(given):
        raise invalid(f"`parameters` is a dict or a function of the trigger, not {type(given).__name__}.")
    attached[trigger.id] = trigger


def enabled() -> list[Attached[Any]]:
    return [trigger for trigger in attached.values() if trigger.declared.enabled]


def file_triggers() -> list[AttachedFileArrival]:
    return [trigger for trigger in enabled() if isinstance(trigger, AttachedFileArrival)]
