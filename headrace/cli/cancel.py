"""`headrace cancel`."""

import time
from pathlib import Path

import click

from headrace.cli import common, completion, progress, text
from headrace.cli.api import find_run, open_api
from headrace.state.records import UNFINISHED

_LONGEST_WAIT = 30


@click.command()
@click.argument("run_id", shell_complete=completion.run_ids)
@common.project_option
@common.url_option
@common.offline_option
@common.json_option
@common.reports_errors
def cancel(run_id: str, project: Path, url: str | None, offline: bool, as_json: bool) -> None:
    """Stop a run, with its loops and the child runs that it waits for."""
    run_id = find_run(project, url, run_id)
    with common.output_aside(as_json), open_api(project, url, executes=True, offline=offline) as api:
        api.call("POST runs/{runId}/cancel", run_id)
        deadline = time.monotonic() + _LONGEST_WAIT
        with progress.until_interrupted(api, run_id):
            while (run := api.show(run_id))["status"] in UNFINISHED and time.monotonic() < deadline:
                # Only after the request, or a run whose process has died would start its next step here.
                api.take_over(run_id)
                api.wait(run_id, progress.SECONDS_BETWEEN_POLLS)
            api.finish_others()
            run = api.with_all_steps(run)
    if as_json:
        common.print_json(run)
    elif run["status"] in UNFINISHED:
        click.echo(f"The run starts no new step, but has not ended yet. See `{api.command('show', run_id)}`.")
    else:
        click.echo(text.outcome_line(run if run["status"] == "Failed" else {**run, "error": None}))
