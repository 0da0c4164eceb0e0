"""Imports a project's pipelines to learn which files they read, and a built package to see that it starts."""

import os
import pkgutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from headrace.core.errors import Fail
from headrace.core.redaction import redact
from headrace.local.project import project_settings
from headrace.packaging.writing import write_package

_SCRIPT = Path(__file__).with_name("trial_import.py")


class Trial(msgspec.Struct):
    errors: dict[str, str]
    """Why a module could not be imported, by its name."""
    read: list[str]

    def paths_in(self, project: Path) -> list[Path]:
        """The project's files that were read, and its folders that were listed."""
        environments = [each for each in map(Path, (sys.prefix, sys.base_prefix)) if project in each.parents]
        return [
            path
            for path in map(Path, self.read)
            if project in path.parents and path.exists() and not any(map(path.is_relative_to, environments))
        ]


def try_project(project: Path) -> Trial:
    modules = _pipeline_modules(project)
    return _import(modules, project, project) if modules else Trial({}, [])


def try_package(files: Mapping[str, bytes], project: Path, in_project: Trial) -> None:
    """Raises Fail unless the app starts from `files` alone, with every pipeline that the project can load."""
    modules = [name for name in _pipeline_modules(project) if name not in in_project.errors]
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        write_package(files, folder)
        trial = _import([*modules, "function_app"], folder, project)
    for module, error in trial.errors.items():
        reason = redact(error).replace(f"{folder}{os.sep}", "")
        raise Fail(
            f"The package would not run: {module.replace('.', '/')}.py cannot be imported from it "
            f"({reason}). If it needs a file of the project, name that with --include. Hidden files, files "
            "outside the project and Headrace's local tools are never deployed.",
            "AppBroken",
        )
    if outside := [path for path in trial.paths_in(project) if not path.is_relative_to(folder)]:
        raise Fail(
            f"The package would not run: a pipeline reads {outside[0]} by a path that Azure does not have. "
            "Build the path from Path(__file__).",
            "AppBroken",
        )


def _pipeline_modules(project: Path) -> list[str]:
    names = (module.name for module in pkgutil.iter_modules([str(project / "pipelines")]))
    return [
        f"pipelines.{name}" for name in names if not name.startswith(("_", "test_")) and name != "conftest"
    ]


def _import(modules: list[str], folder: Path, project: Path) -> Trial:
    """The project's settings stand in for those that the app will have."""
    with project_settings(project), TemporaryDirectory() as temporary:
        report = Path(temporary, "report.json")
        ignored = project if folder != project else temporary
        done = subprocess.run(
            [sys.executable, "-P", _SCRIPT, report, ignored, *modules],
            cwd=folder,
            env=os.environ | {"HEADRACE_PROJECT": str(folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if not report.exists():
            raise Fail(
                f"Python ended with code {done.returncode} while it imported the pipelines. "
                "Look for a module that ends the process at import.",
                "AppBroken",
            )
        return msgspec.json.decode(report.read_bytes(), type=Trial)
