"""`headrace serve`."""

import logging
import signal
import time
from contextlib import suppress
from pathlib import Path

import click

from headrace.cli import common, text
from headrace.engine.authoring.project import current_project
from headrace.local import LocalHost
from headrace.local.serving import serving


@click.command()
@click.option(
    "--port", default=7071, type=click.IntRange(0, 65535), show_default=True, help="0 takes any free port."
)
@click.option(
    "--host", "bind", default="127.0.0.1", show_default=True, help="Any other address needs HEADRACE_KEY."
)
@common.project_option
@common.offline_option
@common.reports_errors
def serve(port: int, bind: str, project: Path, offline: bool) -> None:
    """Serve the HTTP API, the triggers and the monitor, and resume unfinished runs."""
    common.show_log({"headrace": logging.INFO, "headrace.step": logging.WARNING})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        LocalHost(project, common.offline_settings(offline)) as host,
        serving(host, bind, port) as url,
    ):
        for file in current_project().broken:
            click.echo(f"Not loaded: {text.one_line(file.problem)}", err=True)
        click.echo(f"Serving {text.counted(len(current_project().pipelines()), 'pipeline')} on {url}")
        click.echo(f"  Monitor      {url}/api/monitor")
        click.echo(f"  Start a run  POST {url}/api/pipelines/NAME/runs")
        click.echo("Ctrl-C stops it. Unfinished runs go on at the next start.")
        while True:
            time.sleep(0.5)
            host.dispatcher.check_running()
