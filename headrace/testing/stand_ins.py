"""Puts a test's replacements in place of activities, child pipelines and the far end of webhooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import BoundArguments
from typing import Any

from headrace.core.current_step import Step, current_step
from headrace.engine.authoring.activity import Activity, activity
from headrace.engine.authoring.hooks import StandIns
from headrace.engine.authoring.parameters import Parameter
from headrace.engine.authoring.pipeline import Pipeline
from headrace.engine.authoring.project import current_project
from headrace.engine.authoring.run import Run
from headrace.engine.runtime.client import Client
from headrace.engine.values.rows import Rows
from headrace.testing.replacing import Replacements
from headrace.triggers.callbacks import Callback, answer_callback


@dataclass
class KitStandIns(StandIns):
    replacements: Replacements
    answers: Replacements
    client: Client

    def call_activity(self, target: Activity[..., Any], step: Step, arguments: BoundArguments) -> Any:
        is_own = target.function.__module__ == __name__
        found = None if is_own else self.replacements.find(step.name, target.chosen.name, target.function)
        if found is None:
            return super().call_activity(target, step, arguments)
        result = self.replacements.call(found, arguments.args, arguments.kwargs)
        gives_rows = target.function.__annotations__.get("return") is Rows
        return Rows(result) if gives_rows and isinstance(result, list) else result

    def child(self, pipeline: Pipeline[..., Any]) -> Pipeline[..., Any]:
        is_replaced = self.replacements.find(pipeline.chosen.name, pipeline.name)
        return _ReplacedChild(pipeline) if is_replaced else pipeline

    def for_task(self, name: str, type: str) -> Activity[..., Any] | None:
        return stand_in_for_task if self.replacements.find(name, type) else None

    def takes_webhook(self, body: Mapping[str, Any]) -> bool:
        """Only the request is held back. The wait, its timeout and the reading of the answer are real."""
        if (found := self.answers.find(current_step().name, "webhook")) is None:
            return False
        token = body["callBackUri"].partition("token=")[2]
        if (answer := self.answers.call(found, [body], {})) is not None:
            answer_callback(self.client, Callback.of_token(token), answer)
        return True


def _call_replacement(name: str, kind: str, /, *args: Any, **kwargs: Any) -> Any:
    stand_ins = current_project().stand_ins
    assert isinstance(stand_ins, KitStandIns)
    found = stand_ins.replacements.find(name, kind)
    assert found is not None
    return stand_ins.replacements.call(found, args, kwargs)


@activity(name="stand-in", retries=0)
def stand_in_for_task(task: Any) -> Any:
    return _call_replacement(task.name, task.type, task)


@activity(name="stand-in", retries=0)
def stand_in_for_child(step: str, pipeline: str, arguments: dict[str, Any]) -> Any:
    return _call_replacement(step, pipeline, **arguments)


@dataclass(frozen=True)
class StandInBody:
    step: str

    async def run(self, run: Run, arguments: dict[str, Any]) -> Any:
        return await stand_in_for_child(self.step, run.pipeline, arguments)

    def graph(self) -> None:
        return None


class _ReplacedChild(Pipeline[..., Any]):
    """The child still gets a run of its own, so that its caller sees all that a real one would show."""

    def __init__(self, real: Pipeline[..., Any]) -> None:
        super().__init__(real.name)
        self._real = real
        self.chosen, self.concurrency, self.factory = real.chosen, real.concurrency, real.factory

    @property
    def parameters(self) -> Sequence[Parameter]:
        return self._real.parameters

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return self._real.check(arguments)

    def definition(self) -> StandInBody:
        return StandInBody(self.chosen.name)
