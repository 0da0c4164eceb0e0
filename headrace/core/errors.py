"""The three exceptions that pipelines and activities raise and catch."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class Fail(Exception):
    """Raise this in a pipeline or an activity to fail with your own `message` and `code`, with no retry.

    Example:
        raise Fail("The export has no rows.", "EmptyExport")
    """

    is_redacted = False
    """Set by the engine on an error that it has read back from a history."""

    def __init__(self, message: str, code: str | int = "Failed") -> None:
        super().__init__(message)
        self.message = message
        self.code = str(code)
        self.output: object = None
        """What the failed step had done so far, for its record."""


class Transient(Fail):
    """Raise this in an activity when another try may succeed.

    `message` and `code` are as for `Fail`. The next try waits at least `retry_after` seconds.

    Example:
        raise Transient("The export is not ready.", "NotReady", retry_after=60)
    """

    def __init__(self, message: str, code: str | int = "Transient", retry_after: float | None = None) -> None:
        super().__init__(message, code)
        self.retry_after = retry_after


class StepFailed(Exception):
    """An awaited step, child run, loop or gather failed.

    Args:
        step: The name of what failed. `step_id` is its id, and `output` what it had done so far.
        code: The kind of failure, to branch on. `message` is for people.
        transient: Whether another try might have succeeded.
        failures: For a loop or a gather, one for each item that failed, with the item's `index`.
        results: For a loop or a gather, every item's result, with None where it failed.

    Example:
        try:
            await copy(Files("inbox/orders.csv"), Sql(table="orders"))
        except StepFailed as failure:
            await notify("ops@example.com", "The load failed", failure.message)
            raise
    """

    def __init__(
        self,
        step: str,
        code: str,
        message: str,
        *,
        step_id: str = "",
        transient: bool = False,
        output: object = None,
        index: int | None = None,
        failures: Sequence["StepFailed"] = (),
        results: Sequence[object] = (),
    ) -> None:
        super().__init__(message)
        self.step = step
        self.code = code
        self.message = message
        self.step_id = step_id
        self.transient = transient
        self.output = output
        self.index = index
        self.failures = list(failures)
        self.results = list(results)
        self.during: BaseException | None = None
        """The exception whose handler had started the step, if any."""
        self.causes: Sequence[BaseException] = ()
        """Other exceptions that had a part in it, such as those that ended the branches of a gather."""


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """Up to three known names that `name` may be a slip for, best first."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    return [by_folded[match] for match in get_close_matches(name.casefold()[:200], by_folded, cutoff=0.5)]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about an unknown name; empty when nothing is close."""
    matches = nearest(name, known)
    return f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""
