"""`headrace runs`."""

from datetime import timedelta
from pathlib import Path

import click

from headrace.cli import common, completion, text
from headrace.cli.api import Api, open_api
from headrace.cli.text import View
from headrace.core import clock
from headrace.local.checking import pipeline_names
from headrace.runs.listing import MOST_IN_A_PAGE, STATUSES


@click.command()
@click.option("--pipeline", metavar="NAME", shell_complete=completion.pipeline_names, help="Only its runs.")
@click.option(
    "--status",
    "statuses",
    multiple=True,
    type=click.Choice(STATUSES, case_sensitive=False),
    metavar="STATUS",
    help=f"One of {', '.join(STATUSES)}. Repeat it for several.",
)
@click.option("--trigger", metavar="NAME", help="Only the runs that this trigger started.")
@click.option("--last", type=common.Age(), help="Only the runs created within this time, such as 12h or 7d.")
@click.option(
    "-n", "--limit", type=click.IntRange(min=1), default=20, show_default=True, help="The most to list."
)
@common.project_option
@common.url_option
@common.json_option
@common.reports_errors
def runs(
    pipeline: str | None,
    statuses: tuple[str, ...],
    trigger: str | None,
    last: timedelta | None,
    limit: int,
    project: Path,
    url: str | None,
    as_json: bool,
) -> None:
    """List runs, newest first."""
    since = (clock.now() - last).isoformat() if last is not None else None
    filters = {"pipeline": pipeline, "status": ",".join(statuses), "trigger": trigger, "since": since}
    query = {name: value for name, value in filters.items() if value}
    if pipeline and url is None:  # The index knows only the name's own spelling.
        spellings = {name.casefold(): name for name in pipeline_names(project)}
        query["pipeline"] = spellings.get(pipeline.casefold(), pipeline)
    with open_api(project, url) as api:
        listing = _listed(api, query, limit)
    if as_json:
        common.print_json(listing)
    elif not listing["runs"]:
        click.echo(
            "No run matches." if query else f"No runs yet. `{api.command('run', 'NAME')}` starts one.",
            err=True,
        )
    else:
        click.echo(text.run_table(listing["runs"]))
        if listing["next"]:
            click.echo("There may be older ones: raise --limit to see them.", err=True)


def _listed(api: Api, query: dict[str, str], limit: int) -> View:
    found: list[View] = []
    start: dict[str, str] = {}
    while True:
        size = min(limit - len(found), MOST_IN_A_PAGE)
        page = api.call("GET runs", query={**query, **start, "limit": str(size)})
        found += page["runs"]
        if not page["next"] or len(found) >= limit:
            return {"runs": found, "next": page["next"]}
        start = {"start": page["next"]}
