"""Chooses the files. Nothing of a project goes in unless the app reads it or the user names it."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from headrace.core.errors import Fail
from headrace.core.json_files import read_json
from headrace.core.settings import app_folder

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


def definition_files(project: Path, names: Iterable[str]) -> Contents:
    return _by_name(project, (project / name for name in names))


def code_files(project: Path, extra: Iterable[Path], read_at_import: Iterable[Path]) -> Contents:
    """Pipelines, templates and `extra`, with the project's modules and files that importing them needs."""
    usual = [project / name for name in ("pipelines", *FOLDERS_THAT_STEPS_READ)]
    read = [
        path
        for path in read_at_import
        if path.is_file()
        and not _is_private(path.relative_to(project))
        and not _matches(path.name, _UNLESS_NAMED)
        and path.relative_to(project).parts[0] not in APP_PARTS
    ]
    files = _by_name(project, [*usual, *read, *(_inside(project, each) for each in extra)])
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


def json_or_none(file: Path) -> object:
    with suppress(OSError, ValueError):
        return read_json(file, errors="replace")
    return None


def left_out(project: Path, read_at_import: Iterable[Path], packaged: Contents) -> list[str]:
    """What the package lacks of the files that were read, and of the folders that were listed."""
    present = {path for file in packaged.values() for path in (file, *file.parents)}
    wanted: dict[Path, None] = {}
    for path in read_at_import:
        is_partly_there = path in present and path.is_dir() and path != project
        inside = (
            (each for each in sorted(path.iterdir()) if not _is_private(each.relative_to(project)))
            if is_partly_there
            else [path]
        )
        wanted |= dict.fromkeys(inside)
    names = (path.relative_to(project) for path in wanted if path not in present)
    return [
        name.as_posix()
        for name in names
        if "__pycache__" not in name.parts and name.parts[0] not in APP_PARTS
    ]


def _inside(project: Path, named: Path) -> Path:
    path = (project / named).resolve()
    if not path.exists() or project not in path.parents:
        raise Fail(f"{named} is no file or folder inside the project. Check --include.", "InvalidOption")
    if _is_private(path.relative_to(project)):
        raise Fail(f"{named} is hidden or holds local settings, so it is never deployed.", "InvalidOption")
    return path


def _is_private(relative: Path) -> bool:
    return any(_matches(part, _NEVER) for part in relative.parts)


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
