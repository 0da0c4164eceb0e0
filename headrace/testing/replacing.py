"""Stands in for activities, ADF activities and child pipelines."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest

from headrace.adf import handlers
from headrace.core.current_step import Step
from headrace.core.errors import Fail, did_you_mean
from headrace.engine.authoring import children
from headrace.engine.authoring.activity import Activity, activity
from headrace.engine.authoring.pipeline import DEFINED_ELSEWHERE, Pipeline
from headrace.engine.authoring.run import Run
from headrace.engine.functions import execution
from headrace.engine.values.rows import Rows
from headrace.state.records import RunSpec

type Target = str | Activity[..., Any] | Pipeline[..., Any]


@dataclass(eq=False)
class Replacement:
    label: str
    """A step's name or type, an activity's name or a pipeline's."""
    function: object | None
    """The activity's own function, which tells it from another of that name."""
    by: object
    required: bool
    used: bool = False


class Replacements:
    def __init__(self, verb: str = "replace") -> None:
        self._verb = verb
        self._all: list[Replacement] = []
        self.mistakes: list[BaseException] = []
        """What went wrong in the test's own functions, which no `except` in a pipeline may swallow."""
        self._offered: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._all)

    def add(self, target: Target, by: object, *, required: bool) -> None:
        if inspect.iscoroutinefunction(by):
            raise TypeError("a step is replaced by a plain def, not an async one")
        if isinstance(target, Activity):
            added = Replacement(target.function.__name__, target.function, by, required)
        elif isinstance(target, Pipeline | str):
            added = Replacement(target if isinstance(target, str) else target.name, None, by, required)
        else:
            raise TypeError(f"{self._verb} takes a name, an activity or a pipeline, not {target!r}")
        same = (added.label.casefold(), added.function)
        self._all = [added, *(each for each in self._all if (each.label.casefold(), each.function) != same)]

    def find(self, name: str, kind: str, function: object = None) -> Replacement | None:
        """The latest replacement for the step's own name, or else for its activity, type or pipeline."""
        self._offered.update((name, kind))
        by_name = [each for each in self._all if each.function is None]
        matches = [each for each in by_name if each.label.casefold() == name.casefold() != kind.casefold()]
        matches += [
            each
            for each in self._all
            if (each.function is function if each.function else each.label.casefold() == kind.casefold())
        ]
        return next(iter(matches), None)

    def call(self, replacement: Replacement, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        replacement.used, by = True, replacement.by
        if isinstance(by, BaseException) or (isinstance(by, type) and issubclass(by, BaseException)):
            raise by
        if not callable(by):
            return by
        try:
            return by(*args, **kwargs)
        except (AssertionError, pytest.fail.Exception) as raised:
            mistake: BaseException = raised
        except TypeError as raised:
            if raised.__traceback__ and raised.__traceback__.tb_next:
                raise
            mistake = AssertionError(
                f"The function for {replacement.label!r} must take the step's arguments: {raised}."
            )
        self.mistakes.append(mistake)
        raise Fail(str(mistake), "TestFailed")

    def unused(self, ran: Mapping[str, str]) -> str | None:
        """Why a required replacement replaced nothing. `ran` has the type of each step by its name."""
        label = next((each.label for each in self._all if each.required and not each.used), None)
        if label is None:
            return None
        offered = {name.casefold() for name in self._offered}
        for name, kind in ran.items():
            if name.casefold() == label.casefold() and name.casefold() not in offered:
                return f"{label!r} is a step of type {kind}, which {self._verb} does not apply to."
        hint = did_you_mean(label, [name for name in self._offered if name.casefold() != label.casefold()])
        return (
            f"No step matched {self._verb}({label!r}).{hint} "
            "If the run need not reach that step, pass required=False."
        )

    @contextmanager
    def applied(self) -> Iterator[None]:
        global _applied
        make_spec, handler_for = vars(children)["make_spec"], handlers.handler_for

        def child_spec(pipeline: Pipeline[..., Any], *args: Any, **kwargs: Any) -> RunSpec:
            if self.find(pipeline.chosen.name, pipeline.name):
                pipeline = _with_stand_in_body(pipeline)
            spec: RunSpec = make_spec(pipeline, *args, **kwargs)
            return spec

        def adf_handler(type: str, name: str) -> handlers.Handler | None:
            # A child run is replaced by its body, as in code, so that `by` is always what it returns.
            is_replaced = type.lower() != "executepipeline" and self.find(name, type)
            return stand_in_for_adf if is_replaced else handler_for(type, name)

        _applied = self
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(execution, "caller", self._call_activity)
            patch.setattr(children, "make_spec", child_spec)
            patch.setattr(handlers, "handler_for", adf_handler)
            yield

    def _call_activity(self, target: Activity[..., Any], step: Step, given: inspect.BoundArguments) -> Any:
        is_own = target.function.__module__ == __name__
        replacement = None if is_own else self.find(step.name, target.chosen.name, target.function)
        if replacement is None:
            return execution.call_function(target, step, given)
        result = self.call(replacement, given.args, given.kwargs)
        gives_rows = target.function.__annotations__.get("return") is Rows
        return Rows(result) if gives_rows and isinstance(result, list) else result


_applied = Replacements()


@activity(name="stand-in", retries=0)
def stand_in_for_adf(task: Any) -> Any:
    replacement = _applied.find(task.name, task.type)
    assert replacement is not None
    return _applied.call(replacement, [task], {})


@activity(name="stand-in", retries=0)
def stand_in_for_child(step: str, pipeline: str, arguments: dict[str, Any]) -> Any:
    replacement = _applied.find(step, pipeline)
    assert replacement is not None
    return _applied.call(replacement, [], arguments)


@dataclass(frozen=True)
class StandInBody:
    step: str

    async def run(self, run: Run, arguments: dict[str, Any]) -> Any:
        return await stand_in_for_child(self.step, run.pipeline, arguments)


def _with_stand_in_body(pipeline: Pipeline[..., Any]) -> Pipeline[..., Any]:
    """The child still gets a run of its own, so that its caller sees all that a real one would show."""
    changed = copy.copy(pipeline)
    changed.function_name, changed.alert = DEFINED_ELSEWHERE, None
    vars(changed)["definition"] = lambda: StandInBody(pipeline.chosen.name)
    return changed
