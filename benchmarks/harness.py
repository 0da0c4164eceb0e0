"""What the benchmarks share: timing, peak memory, a step to run in, and a table of results."""

import os
import platform
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_megabytes() -> float:
    """This process's own peak. `getrusage` would report the parent's, if that was higher."""
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024


def in_child(module: str, *arguments: object, python: str = sys.executable) -> tuple[float, float, float]:
    """Run a module that ends by calling `report`, for its seconds, processor seconds and peak MB."""
    command = [python, "-m", module, *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    processor, taken, peak = map(float, output.split()[-3:])
    return taken, processor, peak


def report(work: Callable[[], object]) -> None:
    started = time.process_time()
    taken = seconds(work)
    print(time.process_time() - started, taken, peak_megabytes())


@contextmanager
def as_step() -> Iterator[None]:
    """Lets an activity's plain function be called without a host."""
    from headrace.core.current_step import Step
    from headrace.engine.functions.services import running_as

    with running_as(Step("benchmark", uuid.uuid4().hex, "run", "benchmark", "benchmark", "benchmark")):
        yield


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"\nPython {platform.python_version()}, {machine}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
