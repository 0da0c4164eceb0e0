"""The `headrace` fixture, which pytest loads by entry point.

It stands outside the package, and imports it only when it is needed, so that it costs
other test runs nothing.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from headrace.testing import Kit


def pytest_exception_interact(node: pytest.Item | pytest.Collector, report: pytest.CollectReport) -> None:
    """Explain the ImportError that a project's own `activities` causes before any fixture can."""
    project = node.config.rootpath
    if isinstance(node, pytest.Collector) and (project / "pipelines").is_dir():
        from headrace.core.errors import Fail
        from headrace.local.project import refuse_name_clash

        try:
            refuse_name_clash(project)
        except Fail as clash:
            report.longrepr = f"{report.longrepr}\n\n{clash.message}"


@pytest.fixture
def headrace_project(pytestconfig: pytest.Config) -> Path:
    """The folder that holds the pipelines: pytest's rootdir, unless a conftest.py redefines this."""
    return pytestconfig.rootpath


@pytest.fixture
def headrace(headrace_project: Path, tmp_path: Path) -> "Kit":
    """Runs the project's pipelines in this process, on throwaway storage and with time skipped."""
    from headrace.testing import Kit

    return Kit(headrace_project, tmp_path / "headrace")
