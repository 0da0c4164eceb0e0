"""Finds the pipelines that are written in Python."""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

from headrace.core import extensions
from headrace.core.redaction import redact
from headrace.engine.authoring.pipeline import CodePipeline
from headrace.engine.authoring.project import Broken, Project
from headrace.engine.runtime import source_lines

PROJECT_PACKAGE = "pipelines"


def load_own_pipelines(project: Project, root: Path) -> None:
    """Add the pipelines in the `pipelines` folder of `root`, which is imported as a package of that name."""
    folder = root / PROJECT_PACKAGE
    loaded = sys.modules.get(PROJECT_PACKAGE)
    if loaded is not None and getattr(loaded, "__headrace_folder__", next(iter(loaded.__path__), "")) != str(
        folder
    ):
        forget_project()
    if not folder.is_dir():
        return
    if sys.path[:1] != [str(root)]:
        sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    load_package(project, PROJECT_PACKAGE, folder)
    modules = [module for name, module in [*sys.modules.items()] if name.partition(".")[0] == PROJECT_PACKAGE]
    project.extensions.add(kind for module in modules for kind in extensions.defined_in(module))


def forget_project() -> None:
    """Have the next load read the project's files afresh."""
    for name in [name for name in sys.modules if name.partition(".")[0] == PROJECT_PACKAGE]:
        del sys.modules[name]


def load_package(project: Project, package: str, folder: Path) -> None:
    """Add the pipelines of each file in the folder. A file that fails is noted, and the others still load."""
    found: dict[str, CodePipeline[..., Any]] = {}
    for name in sorted(module.name for module in pkgutil.iter_modules([str(folder)])):
        if name.startswith(("_", "test_")) or name == "conftest":
            continue
        try:
            module = importlib.import_module(f"{package}.{name}")
            for pipeline in [each for each in vars(module).values() if isinstance(each, CodePipeline)]:
                _add(found, pipeline)
        except (Exception, SystemExit) as error:
            project.broken.append(Broken(name, redact(f"{package}/{name}.py: {_described(error)}")))
    if package == PROJECT_PACKAGE and package in sys.modules:
        sys.modules[package].__headrace_folder__ = str(folder)  # type: ignore[attr-defined]
    project.add_pipelines(found.values())


def _add(found: dict[str, CodePipeline[..., Any]], pipeline: CodePipeline[..., Any]) -> None:
    pipeline.parameters  # noqa: B018 - an annotation that does not resolve should fail here, not in a request.
    first = found.setdefault(pipeline.name.casefold(), pipeline)
    if first.function is not pipeline.function:
        raise ValueError(f"the name '{pipeline.name}' is taken by the pipeline at {first.place}; rename one")


def _described(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error.msg} (at {Path(error.filename or '').name}:{error.lineno})"
    return source_lines.described(error)
