"""The pipelines and activities that this app has."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace.core.errors import Fail, did_you_mean, nearest

if TYPE_CHECKING:
    from headrace.engine.authoring.activity import Activity
    from headrace.engine.authoring.pipeline import Pipeline

type Source = Callable[[], Iterable["Pipeline[..., Any]"]]

_activities: dict[str, "Activity[..., Any]"] = {}
_sources: dict[str, Source] = {}


@dataclass(frozen=True)
class Broken:
    """A file of pipelines that could not be loaded."""

    name: str
    problem: str


broken: list[Broken] = []


class UnknownPipeline(Fail):
    def __init__(self, name: str, known: list[str]) -> None:
        hint = did_you_mean(name, known) or " `headrace check` lists the pipelines."
        super().__init__(f"There is no pipeline named {name[:200]!r}.{hint}", "PipelineNotFound")
        self.nearest = nearest(name, known) or sorted(known)[:3]


def function_name(wanted: str) -> str:
    """A name that the Functions host accepts, and that no other `wanted` maps to even if case is ignored."""
    if re.fullmatch(r"[a-z][a-z0-9_-]{0,99}", wanted):
        return wanted
    suffix = hashlib.sha256(wanted.encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', wanted).lstrip('_-0123456789')[:90] or 'f'}-{suffix}"


def activity_function_name(module: str, qualified_name: str) -> str:
    """Running histories hold these names, so Headrace's own leave out the module, which may move."""
    package, _, rest = module.partition(".")
    if package in ("activities", "notifications", "headrace"):
        return function_name(f"activity-{qualified_name.lstrip('_')}")
    owner = rest if package in ("pipelines", "orchestrators") else module
    return function_name(f"activity-{owner}-{qualified_name}".replace(".", "-"))


def add_activity(activity: "Activity[..., Any]") -> None:
    other = _activities.get(activity.function_name)
    if other and other.reference != activity.reference and other.function.__module__ in sys.modules:
        raise TypeError(f"the activities {other.reference} and {activity.reference} need different names")
    _activities[activity.function_name] = activity


def activities() -> list["Activity[..., Any]"]:
    """Every activity whose module is loaded."""
    return [found for found in _activities.values() if found.function.__module__ in sys.modules]


def set_source(name: str, source: Source) -> None:
    """Say where pipelines come from. A source is asked each time, so what it offers may change."""
    _sources[name] = source


_version = [object()]


def version() -> object:
    """Differs once the pipelines have been loaded again."""
    return _version[0]


def reset() -> None:
    _version[0] = object()
    _sources.clear()
    broken.clear()


def pipelines() -> list["Pipeline[..., Any]"]:
    """Every pipeline. Of two with one name, that of the earlier source counts."""
    by_name: dict[str, Pipeline[..., Any]] = {}
    for source in _sources.values():
        for found in source():
            by_name.setdefault(found.name.casefold(), found)
    return list(by_name.values())


def pipeline_named(name: str) -> "Pipeline[..., Any]":
    """The pipeline of that name in any letter case, whether it is written in Python or in ADF JSON."""
    wanted = name.casefold()
    for source in _sources.values():
        for found in source():
            if found.name.casefold() == wanted:
                return found
    for file in broken:
        if file.name.casefold() == wanted:
            raise Fail(f"The pipeline {name!r} cannot be loaded. {file.problem}", "PipelineBroken")
    raise UnknownPipeline(name, [found.name for found in pipelines()])
