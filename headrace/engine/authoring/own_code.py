"""Tells a project's own code from the libraries, tests and parts of Headrace that share its folder."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

PROJECT_PACKAGE = "pipelines"

_HEADRACE = ("headrace", "activities", "notifications", "orchestrators", "function_app", "pytest_headrace")
_TEST = re.compile(r"(^|\.)(tests\.|test_|conftest$)")
_TEST_OUTSIDE_PIPELINES = re.compile(r"^tests?(\.|$)|_test$")
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


def loaded_modules(root: Path) -> dict[str, ModuleType]:
    """The modules that were imported from the project's folder, by name."""
    folders = (f"{root}{os.sep}", f"{root.resolve()}{os.sep}")
    return {
        name: module
        for name, module in list(sys.modules.items())
        # Looking into a subclass of ModuleType could make a lazy module load.
        if type(module) is ModuleType and _is_in(folders, name, module) and _may_be_own(root, name)
    }


def _is_in(folders: tuple[str, ...], name: str, module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    if file and not str(file).startswith(folders):
        return False
    # The path must begin with the module's name, which leaves out the libraries in a .venv.
    top = name.partition(".")[0]
    starts = tuple(f"{folder}{top}{end}" for folder in folders for end in (os.sep, ".py"))
    with suppress(KeyError):  # From a namespace package whose parent is no longer loaded.
        paths = [file] if file else list(vars(module).get("__path__") or ())
        return bool(paths) and all(f"{path}{os.sep}".startswith(starts) for path in paths)
    return False


def _may_be_own(root: Path, name: str) -> bool:
    top = name.partition(".")[0]
    if top in _HEADRACE or _TEST.search(name):
        return False
    # Beside an installed `pipelines` package, every other module is a library.
    is_installed = root.name in ("site-packages", "dist-packages")
    return top == PROJECT_PACKAGE or not (is_installed or _TEST_OUTSIDE_PIPELINES.search(name))


def sources(root: Path) -> Iterator[tuple[str, Path, str]]:
    """The name, file and text of each module in `pipelines`, and in what those import from the project.

    Imports are found in the text, so they are followed from a file that cannot be imported or parsed too.
    """
    packages = [PROJECT_PACKAGE]
    for package in packages:
        for name, file in _files(root, package):
            try:
                text = file.read_text(encoding="utf-8-sig", errors="replace")
            except OSError:
                continue
            yield name, file, text
            for one, several in _IMPORT.findall(text):
                for top in re.findall(r"(?:^|,)\s*(\w+)", one or several):
                    if top not in packages and _may_be_own(root, top):
                        packages.append(top)


def _files(root: Path, package: str) -> Iterator[tuple[str, Path]]:
    if (file := root / f"{package}.py").is_file():
        yield package, file
    for folder, folders, files in (root / package).walk(follow_symlinks=True):
        folders[:] = [] if "pyvenv.cfg" in files else sorted(name for name in folders if "." not in name)
        for stem, _, suffix in (name.partition(".") for name in sorted(files)):
            name = ".".join((*folder.relative_to(root).parts, stem)).removesuffix(".__init__")
            if stem and suffix == "py" and _may_be_own(root, name):
                yield name, folder / f"{stem}.py"
