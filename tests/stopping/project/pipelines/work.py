import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from activities import copy, sql, web
from headrace import (
    Files,
    Http,
    Retry,
    Sql,
    StepFailed,
    Window,
    activity,
    current_step,
    for_each,
    gather,
    pipeline,
    until,
)

HERE = Path(__file__).parent.parent
seen = []


@activity(retries=0)
def hang(item=0):
    """Like a library call, it cannot be stopped."""
    seen.append("hangs")
    (HERE / f"{current_step().pipeline} hangs").touch()
    while not (HERE / "open").exists():
        time.sleep(0.2)


@activity
def hang_in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, 3600)


@activity
def cooperate(raises):
    seen.append("started")
    while not current_step().cancelled:
        time.sleep(0.01)
    if raises:
        current_step().check_cancelled()
    return "half of the work"


@activity
def one(item=0):
    seen.append("one")
    return 1


@activity
def fetch_by_try(url):
    name = "old" if current_step().attempt == 1 else "new"
    copy.function(Http(f"{url}/{name}.csv"), Files("out/x.csv"))


@pipeline
async def quick(run, count: int = 1):
    return sum(await for_each(range(count), one))


@pipeline
async def hangs(run):
    await hang()


@pipeline
async def hangs_in_a_child(run):
    await hangs()


@pipeline
async def hangs_in_a_shard(run):
    async def item(number):
        await (hang() if number == 140 else one())

    await for_each(range(150), item)


@pipeline
async def many_hang(run, count: int, timeout: float = 0):
    step = hang.options(timeout=timeout or None)
    await gather(*(step(number) for number in range(count)))


@pipeline
async def hangs_in_a_pool(run):
    await hang_in_a_pool.options(timeout=0.5)()


@pipeline
async def cooperates(run, raises: bool, timeout: float = 0):
    await cooperate.options(timeout=timeout or None)(raises)


@pipeline(concurrency=1)
async def capped(run, stuck: bool = False):
    await (hang() if stuck else one())


@pipeline(
    triggers=[
        Window(timedelta(days=1), datetime(2020, 1, 1, tzinfo=UTC), end=datetime(2020, 1, 3, tzinfo=UTC))
    ]
)
async def windowed(run):
    await hang()


@pipeline
async def fetch(run, url: str, to_table: bool = False):
    if to_table:
        await copy(Http(url), Sql(table="t"), mode="replace", create=True)
    else:
        await copy(Http(url), Files("out/x.csv"))


@pipeline
async def falls_back(run, url: str, limit: str):
    old = f"{url}/old.csv"

    async def item(number):
        await (copy(Http(old), Files("out/x.csv")) if number == 0 else one())

    with suppress(StepFailed):
        match limit:
            case "step":
                await copy.options(timeout=1)(Http(old), Files("out/x.csv"))
            case "until":
                await until(lambda: copy(Http(old), Files("out/x.csv")), timeout=1)
            case "child":
                await fetch.options(timeout=1)(old)
            case "shard":
                await until(lambda: for_each(range(150), item), timeout=1)
    await copy(Http(f"{url}/new.csv"), Files("out/x.csv"))


@pipeline
async def retries(run, url: str):
    await fetch_by_try.options(timeout=1, retries=Retry(1, 0, any_error=True))(url)


@pipeline
async def statement(run, text: str, transaction: bool = True):
    await sql(text, transaction=transaction)


@pipeline
async def posts(run, url: str):
    await web(url, method="POST", body={})


@pipeline
async def writes_twice(run, url: str, last: str = ""):
    await copy(Http(f"{url}/first.csv"), Files("out/x.csv"))
    await copy(Http(f"{url}/second.csv"), Files("out/x.csv"))
    if last:
        await hang()
