"""Runs a generated pipeline on asyncio, with none of Headrace's engine: what its result has to be."""

import asyncio
import copy
import inspect
import random
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

from headrace.core.errors import Fail, StepFailed


def run_plainly(source, name, answer, seed):
    """Gives the status, and the output or the error's code. The seed decides how the steps interleave.

    `answer(function, arguments)` carries out a step.
    """
    chance = random.Random(seed)

    async def sleep(seconds):
        for _ in range(chance.randint(5, 9) + int(seconds * 200)):
            await asyncio.sleep(0)

    def activity(function):
        async def step(*arguments):
            bound = inspect.signature(function).bind(*copy.deepcopy(arguments))
            await sleep(0)
            try:
                return answer(function, bound)
            except Fail as error:
                raise _as_failure(error) from None

        return step

    names = {"activity": activity, "sleep": sleep, "pipeline": lambda function: function}
    names |= {each.__name__: each for each in (for_each, gather, until, Fail, StepFailed)}
    exec(compile(source, name, "exec"), names)
    run = SimpleNamespace(id=str(uuid.uuid4()), now=datetime.now(UTC), new_id=uuid.uuid4)
    try:
        return "Succeeded", asyncio.run(names[name](run))
    except StepFailed as failure:
        return "Failed", failure.code


async def for_each(items, fn, parallel):
    slots = asyncio.Semaphore(parallel)

    async def one(item):
        async with slots:
            return await fn(item)

    return await gather(*[one(item) for item in items])


async def gather(*branches):
    tasks = [asyncio.ensure_future(branch) for branch in branches]
    await asyncio.wait(tasks)
    results = [None if task.exception() else task.result() for task in tasks]
    failures = [_as_failure(task.exception(), index) for index, task in enumerate(tasks) if task.exception()]
    if not failures:
        return results
    codes = {failure.code for failure in failures}
    code = codes.pop() if len(codes) == 1 else "SeveralFailures"
    raise StepFailed("", code, "", failures=failures, results=results)


async def until(check, every):
    try:
        while not (result := await check()):
            pass
    except Exception as error:
        raise _as_failure(error) from None
    return result


def _as_failure(error, index=None):
    return StepFailed("", getattr(error, "code", type(error).__name__), "", index=index)
