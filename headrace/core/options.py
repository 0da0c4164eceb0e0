"""What can be set on an activity or a pipeline, where it is defined or for one call."""

import dataclasses
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypedDict

type Duration = float | timedelta
"""Seconds, or a timedelta."""

type Secrecy = bool | Literal["input", "output"]

_LONGEST = timedelta(days=3650).total_seconds()


def in_seconds(duration: Duration, what: str) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or not 0 <= seconds <= _LONGEST:
        raise ValueError(f"{what} must be seconds or a timedelta, from 0 to ten years, not {duration!r}")
    return seconds


@dataclass(frozen=True)
class Retry:
    """Try again up to `count` times: first after `interval` seconds, then `backoff` times as long each time.

    No pause grows past `longest_interval`. Only transient errors are retried, unless `any_error` is set,
    which also covers timeouts.

    Raises:
        ValueError: `count` or `interval` is negative.

    Example:
        await web.options(retries=Retry(5, interval=30, backoff=1))(Setting("REPORT_URL"))
    """

    count: int = 3
    interval: float = 1
    backoff: float = 3
    longest_interval: float = 300
    any_error: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.count, int) or self.count < 0:
            raise ValueError(f"retries must be a whole number, 0 or more, or a Retry, not {self.count!r}")
        object.__setattr__(self, "interval", in_seconds(self.interval, "interval"))

    def delay(self, attempt: int) -> float:
        """Seconds to wait after that try, counted from 1, has failed."""
        grown = self.interval * self.backoff ** min(attempt - 1, 50)
        return min(grown, max(self.longest_interval, self.interval))


class Choices(TypedDict, total=False):
    name: str
    """The name in run records."""
    retries: int | Retry
    timeout: Duration | None
    """For each try of an activity, time in the queue included; for the whole run of a pipeline."""
    secret: Secrecy
    """Keep the arguments, the result or (True) both out of history, records, logs and errors."""
    type: str
    """The step's type in run records, by default the activity's name."""
    reuse: bool
    """False has a rerun take the step again, even if it had succeeded."""
    read_only: bool
    """Promise that an activity of your own changes no data, so that a rerun may take it again."""


@dataclass(frozen=True)
class Options:
    name: str
    type: str
    retry: Retry
    timeout: float | None = None
    secret: Secrecy = False
    reuse: bool = True
    read_only: bool = False

    @property
    def secret_input(self) -> bool:
        return self.secret in (True, "input")

    @property
    def secret_output(self) -> bool:
        return self.secret in (True, "output")

    def choose(self, choices: Choices) -> "Options":
        if unknown := choices.keys() - Choices.__annotations__.keys():
            raise TypeError(
                f"unknown option {min(unknown)!r}; choose from {', '.join(Choices.__annotations__)}"
            )
        retries = choices.get("retries", self.retry)
        timeout = choices.get("timeout", self.timeout)
        secret = choices.get("secret", self.secret)
        if secret not in (True, False, "input", "output"):
            raise ValueError(f"secret must be True, False, 'input' or 'output', not {secret!r}")
        reuse, read_only = choices.get("reuse", self.reuse), choices.get("read_only", self.read_only)
        if not (isinstance(reuse, bool) and isinstance(read_only, bool)):
            raise ValueError("reuse and read_only must be True or False")
        return Options(
            name=str(choices.get("name", self.name)),
            type=choices.get("type", self.type),
            retry=retries if isinstance(retries, Retry) else dataclasses.replace(self.retry, count=retries),
            timeout=None if timeout is None else in_seconds(timeout, "timeout"),
            secret=secret,
            reuse=reuse,
            read_only=read_only,
        )
