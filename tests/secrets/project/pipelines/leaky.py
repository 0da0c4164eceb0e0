"""Pipelines that put their secrets wherever they can."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipelines.quoting import quoted

from activities import lookup, sql
from headrace import Fail, Rows, Secret, Setting, Sql, StepFailed, activity, for_each, pipeline
from headrace.core import redaction

NUMBERS = "with recursive n(i) as (select 1 union all select i + 1 from n where i < :n) "
arrived = []


@dataclass
class Login:
    user: str
    password: object = field(default="a-default-password", repr=False)


@dataclass
class Server:
    logins: list[Login]


@activity
def echo(value):
    arrived.append(value)
    return value


@activity
def refuse(value, ways=()):
    raise ValueError(f"refused {quoted(str(value), ways)} today")


@activity(secret=True)
def fetch(backwards):
    return {"nested": [backwards[::-1]]}


@activity(secret="input")
def make_server(backwards):
    return Server([Login("ann", backwards[::-1])])


async def spill(run, secret, ways):
    text = quoted(str(secret), ways)
    run.log("using %s", text)
    await echo.options(name=f"Use {text}")({"text": [text], "bytes": text.encode(), "itself": secret})
    await sql("create table if not exists said (text)")
    await sql("insert into said values (:text) returning text", {"text": text})
    try:
        await refuse(secret, ways)
    except StepFailed as failure:
        await echo(failure.message)
    with suppress(StepFailed):
        await child(text)
    raise Fail(f"gave up on {text} today")


@pipeline
async def child(run, text):
    await refuse(text, ["repr"])


@pipeline
async def parameter(run, secret: Secret, ways: list[str]):
    await spill(run, secret, ways)


@pipeline
async def hidden_field(run, server: Server, ways: list[str]):
    await spill(run, server.logins[0].password, ways)


@pipeline
async def secret_result(run, backwards: Secret, ways: list[str]):
    await spill(run, (await fetch(backwards))["nested"][0], ways)


@pipeline
async def hidden_result(run, backwards: Secret, ways: list[str]):
    await spill(run, (await make_server(backwards)).logins[0].password, ways)


@pipeline
async def listed(run, secrets: list[Secret] | None):
    await spill(run, secrets[-1], [])


@pipeline
async def in_pages(run, password: Secret):
    rows = await lookup(
        Sql(query=NUMBERS + "select :p || i as pw from n", parameters={"p": password, "n": 2500})
    )
    with suppress(StepFailed):
        await refuse_last(rows)
    return rows[1990:2010]


@activity
def refuse_last(rows: Rows):
    raise ValueError(f"refused {[row['pw'] for row in rows][-1]} today")


@activity
def last_of(rows: Rows):
    return [row["pw"] for row in rows][-1]


@activity
def reshape(rows: Rows):
    return Rows.collect({"pw": f"({row['pw']})"} for row in rows)


def secret_rows(count):
    query = NUMBERS + "select i, 'PW' || 'zq' || i as pw, 7654000000 + i as pin from n"
    return lookup.options(secret=True)(Sql(query=query, parameters={"n": count}))


@pipeline
async def accounts(run, count: int):
    rows = await secret_rows(count)
    for step in (refuse_last, last_of, reshape):
        with suppress(StepFailed):
            result = await step(rows)
            await (refuse_last if step is reshape else echo)(result)
    with suppress(StepFailed):
        await for_each(rows[-120:], lambda row: refuse([row["pw"], row["pin"]]))
    await spill(run, rows[count // 2]["pw"], ["json"])


@pipeline
async def read_all(run, count: int):
    for row in await secret_rows(count):
        run.log("at %s", row["pw"])


@activity
def read_many(count):
    first = Setting("FIRST").read()
    for number in range(count):
        redaction.keep_secret(f"token-{number}")
    raise ValueError(f"refused {first!r} today")


@pipeline
async def many_settings(run, count: int):
    await read_many(count)


@activity
def learn(backwards):
    redaction.keep_secret(backwards[::-1])


@pipeline
async def handled(run, word):
    async def fail(_):
        raise Fail(f"no {word}")

    try:
        await for_each([1], fail)
    except StepFailed as failure:
        await echo(failure.message)
    await learn(word[::-1])
    await echo("the end")


@activity
def refuse_in_thread(rows: Rows):
    with ThreadPoolExecutor(1) as pool:
        raise ValueError(f"refused {pool.submit(lambda: rows[-1]['pw']).result()} today")


@pipeline
async def threaded(run):
    await refuse_in_thread(await secret_rows(1000))


@activity
def not_found(text):
    raise Fail(f"nothing at {text}", 404)


@pipeline
async def by_code(run, pin: Secret):
    try:
        await not_found(pin)
    except StepFailed as failure:
        return [failure.code == "404", failure.message]


@activity
def save(file, text):
    Path(file).write_text(text)


@activity
def refuse_saved(file):
    raise ValueError(f"refused {Path(file).read_text()} today")


@activity
def to_number(text):
    return int(text)


@pipeline
async def reads_back(run, file: str):
    await sql("update kept set n = 1 returning token")
    await lookup(Sql(table="kept"))
    await refuse_saved(file)


async def put_away(secret, file):
    await sql("create table kept (token, n)")
    await sql("insert into kept values (:secret, 0)", {"secret": secret})
    await save(file, secret)


@pipeline
async def comes_back(run, secret: Secret, file: str):
    await put_away(secret, file)
    await sql(f"create table t_{secret[:60]} (n)")
    await sql("update kept set n = 2 returning token")
    with suppress(StepFailed):
        await to_number(secret)
    with suppress(StepFailed):
        await for_each(range(120), lambda _: refuse_saved(file))
    await reads_back(file)


@pipeline
async def row_comes_back(run, file: str):
    await put_away((await secret_rows(1500))[1234]["pw"], file)
    await sql("update kept set n = 2 returning token")
    await refuse_saved(file)


@dataclass
class Account:
    password: Secret


@activity
def sign_in(password: Secret, spare: Secret = "zq-by-default"):
    raise ValueError(f"refused {password} and {spare} today")


@activity
def new_token() -> Secret:
    return "zq-from-a-step"


@pipeline
async def new_key(run) -> Secret:
    return "zq-from-a-child"


@pipeline
async def annotated(run, account: Account):
    await echo([account.password, await new_token(), await new_key()])
    await sign_in("zq-an-argument")
