"""Writes the package's requirements.txt: the pins that its code needs, and the project's own lines."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from headrace.core.errors import Fail
from headrace.local.host_json import read_text, shipped_file

LOCAL_ONLY = frozenset({"click", "packaging", "waitress", "watchfiles", "werkzeug"})

_PROJECT = "headrace"
_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_INDEX_OPTION = re.compile(r"(-i|--(extra-)?index-url|--pre|--prefer-binary|--(no|only)-binary)\b.*")


@dataclass(frozen=True)
class _Pin:
    requirement: Requirement
    needed_by: set[str]


@dataclass(frozen=True)
class Requirements:
    text: str
    names: set[str]


def requirements_for(project: Path, unwanted: Collection[str]) -> Requirements:
    """`unwanted` names Headrace's own dependencies to leave out, unless something else needs them."""
    app_file, own_file = shipped_file("requirements.txt"), project / "requirements.txt"
    pins = _pins(app_file)
    own = list(_own_lines(own_file, ())) if own_file.exists() and not own_file.samefile(app_file) else []
    asked = [line for line in own if isinstance(line, Requirement)]
    _refuse_conflicts(asked, pins)
    names = {_name(each) for each in asked}
    names |= {_name(pin.requirement) for pin in pins if _PROJECT in pin.needed_by} - set(unwanted)
    while more := {_name(pin.requirement) for pin in pins if pin.needed_by & names} - names:
        names |= more
    lines = [
        "# Written by `headrace package`.",
        *(pin.requirement for pin in pins if _name(pin.requirement) in names),
    ]
    lines += ["", "# The project's own.", *own] if own else []
    return Requirements("".join(f"{line}\n" for line in lines), names)


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _pins(file: Path) -> list[_Pin]:
    """The file is compiled, so the comments under each pin say what needs it. A line without is the app's."""
    pins = []
    for line, comments in re.findall(
        r"^(\w.*?)(?: +#.*)?$((?:\n +#.*)*)", file.read_text("utf-8"), re.MULTILINE
    ):
        needed_by = set(re.findall(r"# +(?:via +)?(?!via$)([\w.-]+)", comments, re.MULTILINE))
        pins.append(_Pin(Requirement(line), needed_by or {_PROJECT}))
    return pins


def _own_lines(file: Path, including: tuple[Path, ...]) -> Iterator[Requirement | str]:
    if not file.is_file() or file.resolve() in including:
        raise Fail(
            f"{including[-1].name} includes {file.name}, which is missing or includes it.", "BadRequirements"
        )
    for number, written in enumerate(read_text(file).splitlines(), 1):
        line = re.sub(r"(^|\s)#.*", "", written).strip()
        if included := _INCLUDE.fullmatch(line):
            yield from _own_lines(file.parent / included[1], (*including, file.resolve()))
        elif _INDEX_OPTION.fullmatch(line):
            yield line
        elif line:
            yield from _without_headrace(_parsed(line, f"{file.name}, line {number},"))


def _parsed(line: str, place: str) -> Requirement:
    try:
        requirement = Requirement(line)
        if _name(requirement) == _PROJECT or not (requirement.url or "").startswith("file:"):
            return requirement
    except InvalidRequirement:
        pass
    raise Fail(
        f"{place} is not a package that Azure can fetch. Write `name==version` or `name @ URL`, "
        "with no hashes. The project's own modules are packaged without a line.",
        "BadRequirements",
    )


def _without_headrace(requirement: Requirement) -> Iterator[Requirement]:
    """The package holds Headrace itself, so `headrace[postgres]` comes down to that extra's drivers."""
    if _name(requirement) != _PROJECT:
        yield requirement
        return
    offered = [
        each for each in map(Requirement, metadata.requires(_PROJECT) or ()) if "extra" in str(each.marker)
    ]
    for extra in sorted(requirement.extras):
        found = [each for each in offered if each.marker and each.marker.evaluate({"extra": extra})]
        if not found:
            raise Fail(
                f"requirements.txt asks for headrace[{extra}], and there is no such extra.", "BadRequirements"
            )
        yield from (Requirement(str(each).partition(";")[0]) for each in found)


def _refuse_conflicts(asked: list[Requirement], pins: list[_Pin]) -> None:
    versions = {_name(pin.requirement): next(iter(pin.requirement.specifier), None) for pin in pins}
    conflicts = [
        f"{each.name}{each.specifier} (Headrace pins {pinned.version})"
        for each in asked
        if (pinned := versions.get(_name(each)))
        and not each.specifier.contains(pinned.version, prereleases=True)
    ]
    if conflicts:
        raise Fail(
            f"requirements.txt asks for {', '.join(conflicts)}. Remove those lines, or widen them.",
            "BadRequirements",
        )
