"""The delay from a file's arrival to the start of its run: `python -m benchmarks.triggers [LARGE]`.

It watches a folder and an Azurite container, each empty and with LARGE files in it, and prints a JSON
line for each. New names either sort last, as dated ones do, or fall anywhere among the others.
"""

import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from headrace.local import LocalHost
from headrace.local.serving import serving
from headrace.state import records, state
from tests.support.azurite import Azurite

PIPELINE = """
from headrace import FileArrival, Run, pipeline

@pipeline(triggers=[FileArrival("inbox/*.csv")])
async def arrived(run: Run) -> None: ...
"""
SAMPLES = 10

type Put = Callable[[str], object]

chance = random.Random(0)


def started() -> list[float]:
    listed = (records.decode_summary(entry.body) for entry in state().scan(records.INDEX))
    return [run.start for run in listed if run.start]


def delay_of(put: Put, name: str) -> float:
    before = len(started())
    time.sleep(chance.random() / 4)  # So that arrivals fall anywhere between two polls.
    put(name)
    arrived = time.time()
    while len(started()) == before:
        assert time.time() < arrived + 300, f"{name} started no run"
        time.sleep(0.02)
    return max(started()) - arrived


def measure(store: str, files: int, connection: str, put: Put) -> None:
    with tempfile.TemporaryDirectory() as project:
        Path(project, "pipelines").mkdir()
        Path(project, "pipelines", "arrived.py").write_text(PIPELINE)
        began = time.time()
        with LocalHost(project, {"storage": connection}) as host, serving(host, port=0):
            delay_of(put, f"y{files}.csv")
            ready = time.time() - began
            for order, name in (("last", f"z{files:09d}-{{}}.csv"), ("anywhere", "{1:012x}.csv")):
                names = [name.format(number, chance.getrandbits(48)) for number in range(SAMPLES)]
                delays = [delay_of(put, each) for each in names]
                figures = {"median": statistics.median(delays), "worst": max(delays), "first_run": ready}
                line = {"store": store, "files": files, "names": order}
                print(
                    json.dumps(line | {f"{key}_s": round(value, 2) for key, value in figures.items()}),
                    flush=True,
                )


def measure_sizes(store: str, large: int, connection: str, put: Put) -> None:
    measure(store, 0, connection, put)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, [f"{chance.getrandbits(48):012x}.csv" for _ in range(large)]))
    time.sleep(1)  # A blob's time is in whole seconds.
    measure(store, large, connection, put)


def main(large: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (inbox := Path(folder, "inbox")).mkdir()
        measure_sizes("folder", large, Path(folder).as_uri(), lambda name: (inbox / name).write_text("x"))
    with Azurite() as azurite:
        container = azurite.blobs().create_container("inbox")
        measure_sizes(
            "azurite", large, azurite.connection_string, lambda name: container.upload_blob(name, "x")
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
