"""`headrace check`."""

import sys
from pathlib import Path

import click

from headrace.cli import common, text
from headrace.local.checking import check_project


@click.command()
@common.project_option
@common.offline_option
@common.json_option
@common.reports_errors
def check(project: Path, offline: bool, as_json: bool) -> None:
    """Validate pipelines, settings and bindings, and run nothing.

    Exits with 1 if a pipeline cannot run or the app has a problem.
    """
    report = check_project(project, common.offline_settings(offline))
    runnable = sum(pipeline["runnable"] for pipeline in report["pipelines"])
    if as_json:
        common.print_json(report)
    else:
        for pipeline in report["pipelines"]:
            verdict = (
                click.style("runnable", fg="green")
                if pipeline["runnable"]
                else click.style("blocked ", fg="red")
            )
            click.echo(f"{verdict}  {text.one_line(pipeline['name'])}")
            _list(pipeline["problems"], "")
            _list(pipeline["warnings"], "warning: ")
            _list(pipeline["settings"], "needs the setting ")
        for problem in report["problems"]:
            click.echo(f"{click.style('problem ', fg='red')}  {text.one_line(problem)}")
        for warning in report["warnings"]:
            click.echo(f"{click.style('warning ', fg='yellow')}  {text.one_line(warning)}")
        click.echo(f"{runnable:,} of {text.counted(len(report['pipelines']), 'pipeline')} can run.")
    sys.exit(common.FAILED if report["problems"] or runnable < len(report["pipelines"]) else 0)


def _list(lines: list[str], prefix: str) -> None:
    for line in lines:
        click.echo(f"            {prefix}{text.one_line(line)}")
