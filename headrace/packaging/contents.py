"""Chooses the files. Nothing of a project goes in unless the app reads it or the user names it."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from headrace.adf import arm
from headrace.adf.expressions.errors import Invalid
from headrace.adf.expressions.values import from_json
from headrace.adf.loading import load_factory
from headrace.core.errors import Fail
from headrace.core.settings import app_folder
from headrace.local.host_json import read_text

APP_PARTS = ("function_app.py", "headrace", "activities", "notifications", "orchestrators")
FOLDERS_THAT_STEPS_READ = ("templates", "procedures")
MANIFEST = "headrace-package.json"

_LOCAL_ONLY = (
    "headrace/local/",
    "headrace/cli/",
    "headrace/testing/",
    "headrace/packaging/",
    "headrace/__main__.py",
)
_NEVER = (".*", "__pycache__", "*.pyc", "local.settings*")
_UNLESS_NAMED = ("test_*.py", "conftest.py", "*.env", "*.pem", "*.key", "*.pfx", "*.p12", "*.db", "*.sqlite*")

type Contents = dict[str, Path]
"""Each file by its path in the package."""


def app_files() -> Contents:
    files = _by_name(app_folder(), (app_folder() / part for part in APP_PARTS))
    return {name: file for name, file in files.items() if not name.startswith(_LOCAL_ONLY)}


def adf_files(project: Path) -> Contents:
    files = {project / document.file for document in load_factory(project).documents if document.file}
    templates = [file for file in files if arm.is_template(read_json(file))]
    beside = {
        other for file in templates for other in file.parent.iterdir() if other.suffix.lower() == ".json"
    }
    return _by_name(project, files | {file for file in beside if arm.is_parameter_file(read_json(file))})


def code_files(project: Path, extra: Iterable[Path]) -> Contents:
    """Pipelines, templates and `extra`, with the project's modules that they import."""
    usual = [project / name for name in ("pipelines", *FOLDERS_THAT_STEPS_READ)]
    files = _by_name(project, [*usual, *(_inside(project, each) for each in extra)])
    looked_for = {part.removesuffix(".py") for part in APP_PARTS}
    while modules := imported_modules(files).keys() - looked_for:
        looked_for |= modules
        folders = [project / name for name in modules if any((project / name).rglob("*.py"))]
        files |= _by_name(project, [*folders, *(project / f"{name}.py" for name in modules)])
    return files


def imported_modules(files: Contents) -> dict[str, str]:
    """The top-level modules that the files import anywhere in them, each with one file that does."""
    found: dict[str, str] = {}
    for name, file in files.items():
        for node in python_nodes(file):
            if isinstance(node, ast.Import):
                found |= {alias.name.partition(".")[0]: name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                found[node.module.partition(".")[0]] = name
    return found


def python_nodes(file: Path) -> Iterator[ast.AST]:
    if file.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # `check` reports a broken file.
            yield from ast.walk(ast.parse(file.read_bytes()))


def read_json(file: Path) -> object:
    with suppress(Invalid, OSError):
        return from_json(read_text(file))
    return None


def _inside(project: Path, named: Path) -> Path:
    path = (project / named).resolve()
    if not path.exists() or project not in path.parents:
        raise Fail(f"{named} is no file or folder inside the project. Check --include.", "InvalidOption")
    if any(_matches(part, _NEVER) for part in path.relative_to(project).parts):
        raise Fail(f"{named} is hidden or holds local settings, so it is never deployed.", "InvalidOption")
    return path


def _by_name(root: Path, paths: Iterable[Path]) -> Contents:
    return {file.relative_to(root).as_posix(): file for path in paths for file in _files_in(path)}


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, folders, files in path.walk(follow_symlinks=True):
        if {"pyvenv.cfg", MANIFEST} & set(files):  # An environment, or an earlier package.
            folders.clear()
            continue
        folders[:] = [name for name in folders if not _matches(name, _NEVER)]
        yield from (folder / name for name in files if not _matches(name, _NEVER + _UNLESS_NAMED))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)
