import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from headrace.cli import main
from headrace.local.serving import serving
from tests.support.hosts import open_host


@pytest.fixture
def jobs(project):
    shutil.copytree(Path(__file__).parent / "project", project, dirs_exist_ok=True)
    return project


class Cli:
    """Types a command, and checks its exit code. Any exception, which would be a traceback, is raised."""

    def __init__(self, *options):
        self.options = options

    def __call__(self, *words, exits=0):
        result = CliRunner().invoke(main, [*map(str, (*words, *self.options))], catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    def json(self, *words, exits=0):
        return json.loads(self(*words, "--json", exits=exits).stdout)

    def error(self, *words):
        return self(*words, exits=2).stderr


@pytest.fixture
def cli(project):
    return Cli("--project", project)


@pytest.fixture(params=["local", "url"])
def app(request, jobs, cli):
    if request.param == "local":
        yield cli
        return
    with open_host(jobs) as host, serving(host, port=0) as url:
        yield Cli("--url", url)
