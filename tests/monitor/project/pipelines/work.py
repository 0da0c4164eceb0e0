"""Pipelines for the tests of the API and the monitor."""

from contextlib import suppress
from datetime import UTC, date, datetime
from enum import Enum

from activities import sql, webhook
from headrace import (
    Fail,
    Retry,
    Run,
    Schedule,
    Secret,
    StepFailed,
    Transient,
    activity,
    current_step,
    for_each,
    pipeline,
    sleep,
    until,
)

broken = set()
calls = []


class Region(Enum):
    NORTH = "north"
    SOUTH = "south"


@activity
def echo(value):
    calls.append(value)
    if isinstance(value, str | int) and value in broken:
        raise Fail(f"{value} is broken", "Broken")
    return value


@activity(retries=Retry(2, interval=0.01))
def flaky():
    if current_step().attempt == 1:
        raise Transient("The server is busy.", 503)
    return {"rows_read": 1200, "rows_copied": 1200, "data_read": 48_000}


@pipeline(triggers=[Schedule("0 6 * * *", name="Mornings", start=datetime(2100, 1, 1, tzinfo=UTC))])
async def say(run: Run, text: str = "hello") -> str:
    """Say something."""
    return await echo(text)


@pipeline
async def typed(
    run: Run,
    day: date,
    count: int = 3,
    region: Region = Region.NORTH,
    full: bool = False,
    tables: list[str] | None = None,
    password: Secret = "a default secret",
) -> list:
    return [day, count, region, full, tables, len(password)]


@pipeline
async def loop(run: Run, count: int) -> int:
    return len(await for_each(range(count), echo, name="Each item"))


@pipeline
async def nightly(run: Run, count: int = 3) -> None:
    await flaky.options(name="Extract")()
    try:
        await loop(count)
    except StepFailed:
        await echo.options(name="Tell")("failed")
        raise
    await echo.options(name="Publish")("published")


@pipeline
async def big(run: Run) -> int:
    text = await echo("x" * 150_000)
    await loop(110)
    await echo("last")
    return len(text)


@pipeline
async def waits(run: Run) -> None:
    await sleep(3600)


@pipeline
async def waits_in_shards(run: Run) -> None:
    await for_each(range(110), lambda _: sleep(3600), parallel=1)


@pipeline
async def starts(run: Run) -> str:
    return await waits.start()


@pipeline
async def translates(run: Run) -> None:
    try:
        await echo.options(name="Load")("hello")
    except StepFailed:
        raise Fail("The day cannot be closed.", "NotClosed") from None


@pipeline
async def swallows(run: Run) -> None:
    with suppress(StepFailed):
        await echo.options(name="Optional")("hello")
    await until(lambda: echo.options(name="Check")("hello"), name="Poll")


@pipeline
async def nested(run: Run) -> None:
    async def row(outer):
        if outer == 2:
            raise Fail("Row two is refused.")
        await for_each(range(3), lambda inner: echo(outer * 10 + inner), name="Cells")

    await for_each(range(3), row, name="Rows")


@pipeline
async def named(run: Run, name: str, value=None):
    return await echo.options(name=name)(value or name)


@pipeline
async def huge(run: Run) -> None:
    await echo("x" * 1_100_000)


@pipeline
async def asks(run: Run, url: str) -> dict:
    return await webhook(url, {})


@pipeline
async def staged(run: Run, fill: str = "Fill") -> int:
    """After a failure its clean-up has removed what Fill wrote, so a rerun has to ask."""
    await sql.options(name="Prepare")("create table if not exists staging (id integer)")
    try:
        await sql.options(name=fill)("insert into staging values (1), (2)")
        await echo.options(name="Check")("staged")
        return (await sql.options(name="Count")("select count(*) from staging")).value
    finally:
        await sql.options(name="Clean")("delete from staging")
