"""Shows a run as it goes: each step when it ends and, on a terminal, the ones that are running."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from headrace.cli import common, text
from headrace.cli.api import Api
from headrace.cli.text import View
from headrace.core.errors import Fail
from headrace.engine.runtime.messages import NEEDS_CHOICE
from headrace.state.records import UNFINISHED

SECONDS_BETWEEN_POLLS = 0.2
_CLEAR_LINE = "\r\033[K"


def follow(api: Api, run_id: str, *, quiet: bool) -> View:
    """Print a run's progress until it ends, and give its record."""
    if not quiet:
        click.echo(f"Run {run_id}")
    lines = _Lines(api, run_id)
    with until_interrupted(api, run_id):
        while True:
            api.wait(run_id, SECONDS_BETWEEN_POLLS * (10 if quiet else 1))
            run = api.show(run_id)
            if not quiet:
                lines.update(run)
            if run["status"] not in UNFINISHED:
                break
        api.finish_others()
        if quiet:
            return api.with_all_steps(run)
        click.echo(outcome(api, run))
        return run


@contextmanager
def until_interrupted(api: Api, run_id: str) -> Iterator[None]:
    """Say what becomes of the run if following it ends early, so that nobody starts it again."""
    try:
        yield
    except KeyboardInterrupt:
        click.echo(f"\nStopped. {api.interrupted(run_id)}", err=True)
        sys.exit(common.INTERRUPTED)
    except Fail as error:
        later = f"The run {run_id} may still be going: see `{api.command('show', run_id)}`."
        raise Fail(f"{error.message} {later}", error.code) from None


class _Lines:
    def __init__(self, api: Api, run_id: str) -> None:
        self._api, self._run_id = api, run_id
        self._live = sys.stdout.isatty()
        self._printed: set[str] = set()
        self._start: str | None = None
        """The `start` of the first page that still has a step to print."""

    def update(self, run: View) -> None:
        ended, running = [], []
        page: View | None = run if self._start is None else self._page(self._start)
        while page is not None:
            for step in page["steps"]:
                if step["status"] in UNFINISHED:
                    running.append(step)
                elif step["position"] not in self._printed:
                    self._printed.add(step["position"])
                    ended.append(text.step_line(step) + "\n")
            if page["nextSteps"] and not running:
                self._start = page["nextSteps"]
            page = self._page(page["nextSteps"]) if page["nextSteps"] else None
        click.echo(_CLEAR_LINE * self._live + "".join(ended), nl=False)
        if self._live and run["status"] in UNFINISHED:
            names = ", ".join(
                text.one_line(f"{each['name']} {text.step_detail(each)}").strip() for each in running
            )
            click.echo(f"  {run['status']:<10} {names}"[: shutil.get_terminal_size().columns - 1], nl=False)

    def _page(self, start: str) -> View:
        return self._api.steps_page(self._run_id, start=start)


def outcome(api: Api, run: View) -> str:
    """How the run ended and, if it failed, where that began and what to type next."""
    lines = [text.outcome_line(run)]
    if run["status"] == "Failed":
        path = api.call("GET runs/{runId}/cause", run["runId"])["path"]
        if len(path) > 1:
            trail = " > ".join(text.step_name(each["step"]) for each in path)
            look = api.command("show", path[-1]["runId"], "--step", path[-1]["step"]["position"])
            lines.append(f"It began at {trail}: {text.one_line(look)}")
        if run["error"]["code"] == NEEDS_CHOICE:
            lines.append(f"To see the choices: {api.command('rerun', run['runId'], '--dry-run')}")
        else:
            lines.append(f"Once that is fixed: {api.command('rerun', run['runId'])}")
    return "\n".join(lines)


def exit_with(run: View, as_json: bool) -> NoReturn:
    if as_json:
        common.print_json(run)
    sys.exit(0 if run["status"] == "Succeeded" else common.FAILED)
