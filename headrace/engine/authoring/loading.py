"""Imports a project's Python code, and finds its pipelines and extensions."""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

from headrace.core.redaction import redact
from headrace.engine.authoring import own_code, own_extensions
from headrace.engine.authoring.own_code import PROJECT_PACKAGE
from headrace.engine.authoring.pipeline import CodePipeline
from headrace.engine.authoring.project import Broken, Project
from headrace.engine.runtime import source_lines

_loaded_root: Path | None = None
_added_to_path: str | None = None


def load_own_pipelines(project: Project, root: Path) -> None:
    """Add the pipelines in the `pipelines` folder of `root`, which is imported as a package of that name."""
    global _loaded_root
    if _imported_root() != root:
        forget_project()
    if not (root / PROJECT_PACKAGE).is_dir():
        return
    _loaded_root = root
    if sys.path[:1] != [str(root)]:
        _put_first_on_path(str(root))
    importlib.invalidate_caches()
    load_package(project, PROJECT_PACKAGE, root / PROJECT_PACKAGE)
    _load_extensions(project, root)


def _imported_root() -> Path | None:
    """The project whose modules are loaded. A test may import them before any project is."""
    folders = getattr(sys.modules.get(PROJECT_PACKAGE), "__path__", ())
    return _loaded_root or next((Path(folder).parent for folder in folders), None)


def forget_project() -> None:
    """Drop its modules, and so their declarations. The next project may have modules of the same names."""
    global _loaded_root
    names = {name for name in list(sys.modules) if name.partition(".")[0] == PROJECT_PACKAGE}
    if root := _imported_root():
        names |= own_code.loaded_modules(root).keys()
    for name in names:
        del sys.modules[name]
    _put_first_on_path(None)
    _loaded_root = None


def _put_first_on_path(folder: str | None) -> None:
    """It takes the place of the folder that was put there before."""
    global _added_to_path
    if _added_to_path in sys.path:
        sys.path.remove(_added_to_path)
    if folder:
        sys.path.insert(0, folder)
    _added_to_path = folder


def _load_extensions(project: Project, root: Path) -> None:
    """Import every module that defines one, whether or not a pipeline's module does."""
    for name, file, source in own_code.sources(root):
        if name in sys.modules or not (claims := own_extensions.claims_in(source)):
            continue
        short_name = name.removeprefix(f"{PROJECT_PACKAGE}.")
        broken = next((each for each in project.broken if f"{PROJECT_PACKAGE}.{each.name}" == name), None)
        if broken is None:
            try:
                importlib.import_module(name)
                continue
            except (Exception, SystemExit) as error:
                problem = f"{file.relative_to(root).as_posix()}: {_described(error)}"
                project.broken.append(broken := Broken(short_name, redact(problem)))
        project.extensions.unusable |= dict.fromkeys(claims, f"Correct {broken.problem}")
    own_extensions.collect(project.extensions, own_code.loaded_modules(root))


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
