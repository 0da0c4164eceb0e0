import functools
import threading
from dataclasses import dataclass

from pipelines.basics import two_steps
from pipelines.probe import echo, make_rows, measured, wait_for_gate

from headrace import Fail, Run, StepFailed, for_each, gather, pipeline, sleep


@pipeline
async def each(run: Run, count: int, parallel: int = 20) -> list:
    return await for_each(range(count), echo, parallel)


@pipeline
async def window(run: Run, count: int, parallel: int, straggler: bool = False) -> int:
    fn = functools.partial(measured, last=count - 1 if straggler else None)
    return sum(await for_each(range(count), fn, parallel))


@pipeline
async def of_children(run: Run) -> list:
    return await for_each({"b", "a"}, two_steps)


@pipeline
async def reports(run: Run, count: int) -> list:
    async def item(number):
        if number == 1:
            raise Fail("one is refused", "Refused")
        return await echo(number)

    try:
        await for_each(range(count), item)
    except StepFailed as failure:
        return [[(each.index, each.code) for each in failure.failures], failure.results[:3]]


@dataclass
class Tally:
    count: int = 0


@pipeline
async def changes_variables(run: Run, count: int, parallel: int) -> list:
    total, seen, by_rest, tally = 0, [], {}, Tally()
    items = [{"n": number} for number in range(count)]

    def note(number):
        nonlocal total
        total += number

    async def item(each, tally=tally):
        number = await echo(each["n"])
        note(number)
        seen.append(number)
        by_rest[number % 2] = by_rest.get(number % 2, 0) + 1
        tally.count += 1
        each["run"] = run.pipeline

    await for_each(items, item, parallel)
    return [total, sorted(seen) == list(range(count)), by_rest[0], tally.count, items[-1]]


@pipeline
async def nested(run: Run, count: int) -> list:
    total, seen = 0, []

    async def appends(outer):
        async def inner(number):
            seen.append(await echo(outer * count + number))

        await for_each(range(count), inner)

    async def adds(_):
        async def inner(number):
            nonlocal total
            total += number

        await for_each(range(count), inner)

    await gather(for_each([0, 1], appends), for_each([0, 1], adds))
    return [sorted(seen) == list(range(2 * count)), total]


@pipeline
async def side_by_side(run: Run) -> int:
    counts = {"all": 0}

    async def item(_):
        counts["all"] += 1

    await gather(for_each(range(150), item), for_each(range(150), item))
    return counts["all"]


@pipeline
async def holds_a_lock(run: Run) -> int:
    lock = threading.Lock()
    return sum(await for_each(range(120), lambda number: echo(number + lock.locked())))


@pipeline
async def over_rows(run: Run, count: int, first: int) -> list:
    rows = await make_rows(count)
    ids = await for_each(rows[first:], lambda row: echo(row["id"]))
    return [len(rows), ids == list(range(first, count))]


@pipeline
async def stuck(run: Run) -> None:
    async def item(number):
        await wait_for_gate("stuck")
        await sleep(60)

    await for_each(range(2000), item, parallel=3)
