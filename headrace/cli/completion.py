"""`headrace completion`, and what the shell offers for pipelines and runs."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

import click
from click.shell_completion import CompletionItem, get_completion_class

from headrace.cli import text
from headrace.cli.api.local import reading, runs_starting_with
from headrace.core.errors import Fail
from headrace.local import checking

_MOST_RUNS_OFFERED = 30


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete commands, pipeline names and run ids.

    \b
    bash, zsh:   eval "$(headrace completion bash)"
    fish:        headrace completion fish | source
    PowerShell:  headrace completion powershell | Out-String | Invoke-Expression
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, "headrace", "_HEADRACE_COMPLETE").source())


def pipeline_names(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    with suppress(Fail):
        names = checking.pipeline_names(_project(context))
        return [text.one_line(name) for name in names if name.casefold().startswith(typed.casefold())]
    return []


def run_ids(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    """Local runs only: a key press should send nothing to a deployed app."""
    if context.params.get("url"):
        return []
    with suppress(Fail), reading(_project(context)):
        return [
            CompletionItem(run.id, help=text.one_line(f"{run.pipeline} {run.status}"))
            for run in islice(runs_starting_with(typed), _MOST_RUNS_OFFERED)
        ]
    return []


def _project(context: click.Context) -> Path:
    project = context.params.get("project")
    return project if isinstance(project, Path) else Path()
