"""Finds the pipelines that are written in Python."""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

from headrace.core import extensions
from headrace.core.redaction import redact
from headrace.engine.authoring import catalog
from headrace.engine.authoring.pipeline import CodePipeline, Pipeline
from headrace.engine.runtime import source_lines

PROJECT_PACKAGE = "pipelines"


def load_project(project: Path) -> list[Pipeline[..., Any]]:
    """The pipelines in the project's `pipelines` folder, which is imported as a package of that name."""
    folder = project / PROJECT_PACKAGE
    loaded = sys.modules.get(PROJECT_PACKAGE)
    if loaded is not None and getattr(loaded, "__headrace_folder__", next(iter(loaded.__path__), "")) != str(
        folder
    ):
        forget_project()
    if not folder.is_dir():
        extensions.activate(extensions.Extensions())
        return []
    if sys.path[:1] != [str(project)]:
        sys.path.insert(0, str(project))
    importlib.invalidate_caches()
    pipelines = load_package(PROJECT_PACKAGE, folder)
    modules = [module for name, module in [*sys.modules.items()] if name.partition(".")[0] == PROJECT_PACKAGE]
    extensions.activate(
        extensions.Extensions(kind for each in modules for kind in extensions.defined_in(each))
    )
    return pipelines


def forget_project() -> None:
    """Have the next load read the project's files afresh."""
    for name in [name for name in sys.modules if name.partition(".")[0] == PROJECT_PACKAGE]:
        del sys.modules[name]


def load_package(package: str, folder: Path) -> list[Pipeline[..., Any]]:
    """Import each file of the folder. One that fails is noted in the catalog, and the others still load."""
    found: dict[str, CodePipeline[..., Any]] = {}
    for name in sorted(module.name for module in pkgutil.iter_modules([str(folder)])):
        if name.startswith(("_", "test_")) or name == "conftest":
            continue
        try:
            module = importlib.import_module(f"{package}.{name}")
            for pipeline in [each for each in vars(module).values() if isinstance(each, CodePipeline)]:
                _add(found, pipeline)
        except (Exception, SystemExit) as error:
            catalog.broken.append(catalog.Broken(name, redact(f"{package}/{name}.py: {_described(error)}")))
    if package == PROJECT_PACKAGE and package in sys.modules:
        sys.modules[package].__headrace_folder__ = str(folder)  # type: ignore[attr-defined]
    return list(found.values())


def _add(found: dict[str, CodePipeline[..., Any]], pipeline: CodePipeline[..., Any]) -> None:
    pipeline.parameters  # noqa: B018 - an annotation that does not resolve should fail here, not in a request.
    first = found.setdefault(pipeline.name.casefold(), pipeline)
    if first.function is not pipeline.function:
        raise ValueError(f"the name '{pipeline.name}' is taken by the pipeline at {first.place}; rename one")


def _described(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error.msg} (at {Path(error.filename or '').name}:{error.lineno})"
    return source_lines.described(error)
