"""`for_each` and `until`."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from headrace.core import codec
from headrace.core.errors import Fail
from headrace.core.options import Duration, in_seconds
from headrace.engine.authoring.flow import combined, ending, summarise
from headrace.engine.loops import sizes
from headrace.engine.loops.bodies import Body, SelfContained
from headrace.engine.loops.job import Job
from headrace.engine.loops.runner import Runner
from headrace.engine.loops.sizes import MOST_ITEMS
from headrace.engine.runtime.instance import Instance
from headrace.engine.runtime.messages import Loop
from headrace.engine.runtime.scheduler import Future
from headrace.engine.runtime.steps import OpenStep, Pending, failure_of, timer, tracked, within
from headrace.engine.values.rows import Rows
from headrace.state.records import Items

_FAILURES_IN_RECORD = 20
_MOST_ROWS_LISTED = 1000


def for_each[T, R](
    items: Iterable[T], fn: Callable[[T], Awaitable[R]], parallel: int = 20, *, name: str = "for_each"
) -> Pending[list[R]]:
    """Await `fn(item)` for each of `items`, at most `parallel` at a time, and give the results in order.

    `fn` is an activity, a pipeline or an async function. `name` is the loop's name in the run's record.

    Raises:
        StepFailed: Once every item has run, if any failed. It has them all in `failures`.
        ValueError: `parallel` is under 1.

    Example:
        async def export(table: str) -> None:
            await copy(Sql(table=table), Files(f"lake/{table}.parquet"))

        await for_each(["orders", "people"], export, parallel=4)
    """
    if isinstance(parallel, bool) or not isinstance(parallel, int) or parallel < 1:
        raise ValueError(f"for_each's parallel must be a whole number, 1 or more, not {parallel!r}")
    _check_callable(fn, "for_each")
    listed = _listed(items)

    async def start(instance: Instance, place: str) -> list[R]:
        stored = instance.values.pack({"items": len(listed), "parallel": parallel})
        with OpenStep(instance, name, "ForEach", place, input=stored) as step:
            runner = _runner(_job(instance, step, fn, listed, parallel=parallel), step, listed)
            await runner.run()
            await _end(step)
            if errors := sorted(runner.errors, key=lambda error: error.index or 0):
                message = summarise(errors, len(listed), "items")
                raise combined(step.record.name, step.record.id, errors, message, runner.results)
            return runner.results

    return tracked(name, start)


def until[R](
    check: Callable[[], Awaitable[R | None]] | SelfContained,
    *,
    every: Duration = 10,
    timeout: Duration | None = timedelta(days=7),
    name: str = "until",
) -> Pending[R]:
    """Await `check()` again and again, `every` seconds apart, and give its first result that is true.

    `name` is the loop's name in the run's record.

    Raises:
        StepFailed: `check` failed, or with the code TimedOut, `timeout` has passed.

    Example:
        await until(lambda: lookup(Sql(query="select 1 from jobs where done = 1")), every=60, timeout=3600)
    """
    _check_callable(check, "until")
    pause = in_seconds(every, "until's every")
    limit = None if timeout is None else in_seconds(timeout, "until's timeout")

    body = check if isinstance(check, SelfContained) else partial(_check_once, check)

    async def start(instance: Instance, place: str) -> R:
        stored = instance.values.pack({"every": pause, "timeout": limit})
        with OpenStep(instance, name, "Until", place, input=stored) as step:
            turns = range(MOST_ITEMS)
            job = _job(instance, step, body, turns, pause=pause, stops=True)
            runner = _runner(job, step, turns)
            try:
                await within(instance, limit, runner.run(), f"'{name}'", _alarm(job, step, limit or 0))
            except Fail:
                await job.take_in_cancelled_shards()
                step.goes_live()
                raise
            await _end(step)
            if runner.errors:
                raise failure_of(runner.errors[0])
            if not runner.results:
                raise Fail(f"'{name}' was still not true after {MOST_ITEMS:,} checks.", "TooManySteps")
            found: R = runner.results[0]
            return found

    return tracked(name, start)


def _check_once(check: Callable[[], Awaitable[Any]], _turn: int) -> Awaitable[Any]:
    return check()


def _alarm(job: Job, step: OpenStep, seconds: float) -> Callable[[], Awaitable[None]]:
    """What an `until` times out by: the clock, or its own earlier end."""
    earlier = step.earlier
    if earlier and earlier.status == "TimedOut":
        job.stays = True
        return step.in_order
    if step.is_played_out:
        return Future
    return partial(timer, job.instance, ending(step, seconds), step.place)


async def _end(step: OpenStep) -> None:
    if step.earlier and step.earlier.end:
        await step.in_order()
    step.goes_live()


def _check_callable(fn: object, loop: str) -> None:
    if not callable(fn):
        raise TypeError(
            f"{loop} takes a function, not its result: leave out the call, or put `lambda` before it"
        )


def _listed[T](items: Iterable[T]) -> Sequence[T]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"for_each needs a list of items, not a {type(items).__name__}")
    if isinstance(items, set | frozenset):  # A set's own order differs from one process to the next.
        return sorted(items, key=codec.encode)
    is_lazy = isinstance(items, range) or (isinstance(items, Rows) and len(items) >= _MOST_ROWS_LISTED)
    listed = items if is_lazy else list(items)
    if len(listed) > MOST_ITEMS:  # type: ignore[arg-type]
        raise Fail(f"for_each takes at most {MOST_ITEMS:,} items. Loop over batches of them.", "TooManySteps")
    return listed  # type: ignore[return-value]


def _job(instance: Instance, step: OpenStep, body: Body, items: Sequence[Any], **how: Any) -> Job:
    record, scope = step.record, instance.scope
    if scope.plan and not how.get("stops"):
        scope.plan.match_items(items)
    loop = Loop(
        position=record.position,
        id=record.id,
        name=record.name,
        place=step.place,
        leaf=sizes.leaf_size(how.get("parallel", 1)),
        secret=scope.secret,
        continues=scope.continues,
        plan=scope.plan.ref if scope.plan else None,
        clock=instance.scheduler.current.clock if scope.plan else None,
        **how,
    )
    return Job(instance, loop, body, items, scope.plan)


def _runner(job: Job, step: OpenStep, items: Sequence[Any]) -> Runner:
    """The runner of the whole loop, which keeps the step's record up to date."""
    playback = job.instance.scope.playback if step.played else None
    runner = Runner(
        job,
        items,
        first=0,
        limit=job.loop.parallel,
        most_here=sizes.LONGEST_UNSHARDED,
        playback=playback,
        played=len(items) if step.is_played_out else playback.started(job.loop.position) if playback else 0,
    )
    step.record.items = counts = Items(total=None if job.loop.stops else len(items))

    def count() -> None:
        counts.failed = len(runner.errors)
        counts.succeeded = runner.settled - counts.failed
        counts.failures = runner.errors[:_FAILURES_IN_RECORD]
        step.changed()

    def stay(reason: str | None) -> None:
        counts.in_place = reason and job.instance.values.redact(reason)
        step.changed()

    runner.on_progress, job.on_stay = count, stay
    return runner
