"""The replacements that a test has asked for, and which of them applies to a step."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from headrace.core.errors import Fail, did_you_mean
from headrace.engine.authoring.activity import Activity
from headrace.engine.authoring.pipeline import Pipeline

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
