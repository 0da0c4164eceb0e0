"""The two kinds of loop function, and how each gets to a shard and back."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol

from headrace.core.ids import digest
from headrace.engine.authoring.pipeline import CodePipeline
from headrace.engine.authoring.project import current_project
from headrace.engine.loops import capture, fingerprints
from headrace.engine.loops.hazards import Doubts, StaysInPlace
from headrace.engine.runtime.scheduler import Beside
from headrace.engine.values.packing import Values

type Body = Callable[[Any], Awaitable[Any]]

_SELF_CONTAINED = "self-contained"


class SelfContained(ABC):
    """A loop's function that knows all of its own state, as the body of an ADF loop does.

    Make it a dataclass of storable values. Unlike other functions it may change that state in a shard.
    """

    @property
    @abstractmethod
    def shares_state(self) -> bool:
        """Whether one item may see what another has changed, so that shards must take turns."""

    @property
    def why_in_place(self) -> str | None:
        """Why it cannot be moved to a shard, if it cannot."""
        return None

    @abstractmethod
    async def __call__(self, item: Any) -> Any: ...

    def for_shard(self) -> "SelfContained":
        """Itself, without what only gathers up from one shard to the next."""
        return self

    @abstractmethod
    def changes(self) -> Any:
        """Its state, when a shard has ended."""

    @abstractmethod
    def apply(self, changes: Any) -> None:
        """Take on the state that a shard's copy has ended with."""


class Packer(Protocol):
    """Makes the input of a loop's shards."""

    @property
    def exclusive(self) -> bool:
        """Whether nothing else of the loop may run while a shard does."""

    @property
    def doubts(self) -> Doubts: ...

    def work(self, items: Sequence[Any]) -> str: ...


class Unpacked(Protocol):
    """A shard's own copy of the function and of its items."""

    @property
    def function(self) -> Body: ...

    @property
    def items(self) -> Sequence[Any]: ...

    @property
    def packer(self) -> Packer: ...

    def changed(self) -> str | None:
        """What the loop has changed outside its function, and cannot hand back."""

    def stored_results(self, results: list[Any]) -> str | None:
        """None if they cannot be handed back exactly."""


class _OwnState:
    """Both sides for a SelfContained function."""

    def __init__(self, values: Values, function: SelfContained, items: Sequence[Any] = ()) -> None:
        self._values, self.function, self.items = values, function, items
        self.packer, self.exclusive, self.doubts = self, function.shares_state, Doubts()

    def work(self, items: Sequence[Any]) -> str:
        return self._values.pack([self.function.for_shard(), items])

    def changed(self) -> None:
        return None

    def stored_results(self, results: list[Any]) -> str:
        return self._values.pack([results, self.function.changes()])


def code_of(function: Body, pipeline: str) -> str:
    """A hash by which a shard notices an edit of the function, or of the pipeline that has the loop."""
    if isinstance(function, SelfContained):
        return _SELF_CONTAINED
    around = current_project().deployed.get(pipeline.casefold())
    outer = fingerprints.of_pipeline(around.function) if isinstance(around, CodePipeline) else ""
    return digest(fingerprints.of_code(function), outer)


def packer_for(
    values: Values, function: Body, items: Sequence[Any], beside: Iterable[Beside], *, is_parallel: bool
) -> Packer:
    """Raises StaysInPlace."""
    if not isinstance(function, SelfContained):
        return capture.capture(values, function, items, beside, is_parallel=is_parallel)
    if function.why_in_place:
        raise StaysInPlace(function.why_in_place)
    return _OwnState(values, function)


def unpack(values: Values, work: str, code: str, version: object, *, exclusive: bool) -> Unpacked:
    if code == _SELF_CONTAINED:
        return _OwnState(values, *values.unpack(work))
    return capture.Unpacked(values, work, version, exclusive=exclusive)


def take_results(values: Values, function: Body, stored: str) -> list[Any]:
    if not isinstance(function, SelfContained):
        return capture.loaded_results(values, stored)
    results, changes = values.unpack(stored)
    function.apply(changes)
    return list(results)
