import asyncio
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

from pipelines.probe import echo, fetch_token, flaky, leak, make_text, wait_for_gate

from headrace import Fail, Retry, Run, Secret, StepFailed, activity, gather, pipeline, sleep, until
from headrace.engine.runtime.continuations import continue_with


class Colour(Enum):
    RED = "red"


@dataclass(frozen=True)
class Order:
    price: Decimal
    colour: Colour = Colour.RED


TYPED = [
    Order(Decimal("1.10")),
    (1, {2}, b"\xff", 10**30, float("inf")),
    {"$": "tuple", 3: date(2024, 2, 29), "__class__": "x", "__module__": "y", "__data__": "z"},
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    UUID(int=7),
    timedelta(microseconds=1),
    None,
]


@pipeline
async def two_steps(run: Run, text: str, times: int = 2) -> str:
    return await echo.options(name="Second")(await echo(text) * times)


@pipeline
async def types(run: Run) -> bool:
    return repr(await echo(TYPED)) == repr(TYPED) == repr(await returns(TYPED))


@pipeline
async def returns(run: Run, value):
    return value


@pipeline
async def retries(run: Run, failures: int, kind: str, any_error: bool = False) -> int:
    return await flaky.options(retries=Retry(2, interval=0.01, any_error=any_error))(failures, kind)


@pipeline
async def times_out(run: Run) -> None:
    await wait_for_gate.options(timeout=0.1)("slow")


@pipeline(timeout=0.2)
async def too_long(run: Run) -> None:
    await sleeper(60)


@pipeline
async def sleeper(run: Run, seconds: float) -> float:
    before = run.now
    try:
        await sleep(seconds)
    finally:
        await echo("cleaned up")
    return (run.now - before).total_seconds()


@pipeline
async def handles(run: Run, swallow: bool = False) -> str:
    try:
        await echo.options(name="Load")("data")
    except StepFailed as failure:
        await echo.options(name="Tell")("told")
        if swallow:
            return f"{failure.step}/{failure.code}/{failure.message}"
        raise
    return await echo("after")


@pipeline
async def refuses(run: Run) -> None:
    raise Fail("No file today.", code=500)


@pipeline
async def has_bug(run: Run) -> None:
    return {}["missing"]


@pipeline
async def branches(run: Run) -> list:
    async def second():
        await echo("b1")
        return await echo("b2")

    return await gather(echo("a"), second(), gather(two_steps("c"), sleep(0.01)))


@pipeline
async def parent(run: Run) -> list:
    return [run.id, await who(), await who.start()]


@pipeline
async def who(run: Run) -> list:
    await echo("who")
    return [run.id, run.parent_id, run.trigger.type]


@pipeline
async def bad_call(run: Run) -> None:
    await two_steps("a", times="many")


@pipeline
async def waits_for_child(run: Run) -> None:
    await sleeper(60)


@pipeline
async def ids(run: Run) -> list:
    made = [run.new_id(), run.new_id(), run.now]
    return [await echo(made) == made, made[0] != made[1]]


@pipeline
async def polls(run: Run, wanted: int, timeout: float = 60, every: float = 0.01) -> int:
    count = 0

    async def check():
        nonlocal count
        count = await echo(count + 1)
        return count >= wanted and f"{count} checks"

    return [await until(check, every=every, timeout=timeout), count]


@pipeline
async def big(run: Run) -> int:
    text = await make_text(300_000)
    return len(await returns(await echo(text + "!")))


@pipeline
async def uses_asyncio(run: Run, how: str) -> None:
    if how == "sleep":
        await asyncio.sleep(1)  # asyncio: sleep
    elif how == "yield":
        await asyncio.sleep(0)  # asyncio: yield
    else:
        await asyncio.gather(echo(1), echo(2))  # asyncio: gather


@pipeline
async def forgets_await(run: Run) -> None:
    echo("never")  # forgotten


@pipeline
async def secrets(run: Run, password: Secret) -> str:
    token = (await fetch_token())["token"]
    await returns(f"{password}:{token}")
    try:
        await leak(f"Bearer {token} {password}")
    except StepFailed as failure:
        raise Fail(f"{failure.message} with {token}") from None


@activity
def starts_job(name):
    return continue_with(finish_job, name)


async def finish_job(name):
    await sleep(0.01)
    return await echo(name) + " finished"


@pipeline
async def continues(run: Run) -> str:
    return await starts_job("job")
