"""What an activity can know about the step that it is running as."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, cast

from headrace.engine.stop import Stop
from headrace.errors import Fail


@dataclass(frozen=True, slots=True)
class Step:
    """One try of one step."""

    name: str
    key: str
    """32 hex digits, the same for every try and delivery of this step and for no other step."""
    run_id: str
    pipeline: str
    factory: str
    group: str
    """Names the stored values that this run shares with its children and its reruns."""
    attempt: int = 1
    deadline: datetime | None = None
    """When the pipeline stops waiting, if the step has a timeout."""
    secret_output: bool = False
    stop: Stop = field(default_factory=Stop, repr=False, compare=False)

    @property
    def cancelled(self) -> bool:
        """Whether nothing waits for this try any more. Once it says so, the try's result is not used."""
        return self.stop.is_requested()

    def check_cancelled(self) -> None:
        """Raise if nothing waits for this try any more: its run was cancelled, or its time is up."""
        self.stop.check()


_step: ContextVar[Step] = ContextVar("headrace_step")


def current_step() -> Step:
    """The step that the calling activity is running as."""
    try:
        return _step.get()
    except LookupError:
        raise Fail("current_step() works only inside a running activity.", "NotInActivity") from None


def current_stop() -> Stop:
    """The running step's. Outside a step, it is one that never comes."""
    step = _step.get(None)
    return step.stop if step else Stop()


def in_this_step[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """The function, made to run as the present step on any thread. Other threads start without a step."""
    context = copy_context()
    return lambda *args, **kwargs: context.copy().run(function, *args, **kwargs)


@contextmanager
def running_as(step: Step) -> Iterator[None]:
    token = _step.set(step)
    try:
        yield
    finally:
        _step.reset(token)


@dataclass(frozen=True)
class Continuation:
    function: Callable[..., Awaitable[Any]]
    args: tuple[Any, ...]


def continue_with[*Args, R](function: Callable[[*Args], Awaitable[R]], *args: *Args) -> R:
    """Return this from an activity to finish its step in the pipeline, as `await function(*args)`.

    It is for work that turns out to need timers or several activity calls. `function` is a
    module-level async function and follows the rules of pipeline code.
    """
    return cast(R, Continuation(function, args))
