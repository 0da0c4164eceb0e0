import os
import random
import urllib.request
from datetime import date, timedelta
from decimal import Decimal

from activities import copy, lookup, notify, web, webhook
from headrace import Fail, Files, Run, Setting, Sql, StepFailed, activity, for_each, pipeline, sleep, until
from headrace.core.settings import offline


@activity
def price(item: str, count: int = 1) -> Decimal:
    raise Fail("The real price list was asked.")


@activity
def echo(value):
    return value


@activity
def surroundings(name: str):
    return os.environ.get(name), offline()


@activity
def fetch(url: str) -> int:
    with urllib.request.urlopen(url) as answer:
        return answer.status


@pipeline
async def load(run: Run, table: str = "orders") -> int:
    try:
        copied = await copy(Files("inbox/orders.csv"), Sql(table=table), create=True)
    except StepFailed as failure:
        await notify("ops@example.com", "Load failed", failure.message)
        raise
    await notify("ops@example.com", "Loaded", f"{copied.rows_copied} rows")
    return copied.rows_copied


@pipeline
async def quote(run: Run):
    return [await price("tea", count=2), await price.options(name="Price of milk")("milk")]


@pipeline
async def swallows(run: Run):
    try:
        return await price("tea")
    except StepFailed as failure:
        return failure.code


@pipeline
async def parent(run: Run):
    try:
        return await load(table="t"), await quote.options(name="Ask")()
    except StepFailed as failure:
        return failure.step, failure.code


@pipeline
async def reminder(run: Run):
    await sleep(timedelta(days=7))
    await notify("ops@example.com", "A week on", run.now.date().isoformat())
    return run.trigger.name


@pipeline
async def starts_reminder(run: Run):
    await notify("ops@example.com", "Started", "")
    await reminder.start()


@pipeline
async def polls(run: Run, every: float = 3600):
    return await until(lambda: echo(False), every=every, timeout=timedelta(days=1))


@pipeline
async def customers(run: Run):
    rows = await lookup(Sql(query="select name from customers"))
    await for_each(rows[:2], lambda row: echo(row["NAME"]))
    return rows


@pipeline
async def gambles(run: Run):
    await echo(random.random())


@pipeline
async def hides_gamble(run: Run):
    try:
        await gambles()
    except StepFailed:
        return "never mind"


@pipeline
async def dated(run: Run):
    await echo(date.today().year)


@pipeline
async def looks_around(run: Run, name: str):
    return await surroundings(name)


@pipeline
async def calls(run: Run):
    return (await web(Setting("api"))).status


@pipeline
async def asks(run: Run):
    ask = webhook.options(name="Ask the boss")
    return await ask(Setting("approvals"), {"amount": 5}, timeout=timedelta(days=3))


@pipeline
async def fetches(run: Run, url: str):
    return await fetch(url)
