"""Writes a package as a zip or a folder. It replaces an earlier package, and nothing else."""

import json
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from headrace.core.errors import Fail
from headrace.packaging.contents import MANIFEST

FORMAT = 1
_READABLE_FILE = 0o100644 << 16


def write_package(files: Mapping[str, bytes], destination: Path) -> None:
    manifest = {"format": FORMAT, "headrace": metadata.version("headrace"), "files": sorted(files)}
    # The manifest comes first, so that a folder left half written is still known to be a package.
    everything = {MANIFEST: json.dumps(manifest, indent=1).encode(), **dict(sorted(files.items()))}
    try:
        (_write_zip if destination.suffix.lower() == ".zip" else _write_folder)(everything, destination)
    except OSError as error:
        raise Fail(
            f"Cannot write {destination}: {error.strerror}. Choose another --output.", "CannotWrite"
        ) from None


def _write_zip(files: Mapping[str, bytes], destination: Path) -> None:
    if destination.exists() and not _is_package_zip(destination):
        raise _occupied(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.partial")
    with ZipFile(partial, "w") as archive:
        for name, content in files.items():
            entry = ZipInfo(name)  # With no time, so that the same project gives the same bytes.
            entry.create_system, entry.external_attr = 3, _READABLE_FILE  # For Linux, wherever it is built.
            archive.writestr(entry, content, ZIP_DEFLATED)
    partial.replace(destination)


def _is_package_zip(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return MANIFEST in archive.namelist()
    except BadZipFile:
        return False


def _write_folder(files: Mapping[str, bytes], destination: Path) -> None:
    if destination.exists() and any(destination.iterdir()):
        try:
            earlier = set(json.loads((destination / MANIFEST).read_bytes())["files"])
        except (OSError, ValueError, LookupError, TypeError):
            raise _occupied(destination) from None
        stale = earlier - files.keys()
        for file in list(destination.rglob("*")):
            if file.relative_to(destination).as_posix() in stale:
                file.unlink()
    for name, content in files.items():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (destination / name).write_bytes(content)


def _occupied(destination: Path) -> Fail:
    return Fail(
        f"{destination} exists and is not a package of Headrace's. Choose another --output.", "OutputTaken"
    )
