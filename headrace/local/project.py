"""Applies a project's local.settings.json, as Core Tools would."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from headrace.adf.expressions.errors import Invalid
from headrace.adf.expressions.values import from_json
from headrace.core.errors import Fail
from headrace.local.owners import processes_in
from headrace.state import executing

SETTINGS_FILE = "local.settings.json"


def read_settings(project: Path) -> dict[str, str]:
    path = project / SETTINGS_FILE
    try:
        content = path.read_bytes()
        document = from_json(content.decode(json.detect_encoding(content)))  # Core Tools allows comments too.
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, Invalid) as error:
        raise Fail(f"Cannot read {path}: {error}. Correct it and try again.", "InvalidSettings") from None
    parts = {name.lower(): part for name, part in document.items()} if isinstance(document, dict) else {}
    if parts.get("isencrypted"):
        raise Fail(f"{path} is encrypted. Run `func settings decrypt` in its folder.", "InvalidSettings")
    # Settings written beside Values would be ignored, and the data would go to the local defaults.
    stray = [
        name
        for name in parts
        if name not in ("isencrypted", "values", "host", "connectionstrings", "$schema")
    ]
    values = parts.get("values", {})
    if stray or not isinstance(document, dict) or not isinstance(values, dict):
        raise Fail(f'{path} must hold its settings as {{"Values": {{"name": "value"}}}}.', "InvalidSettings")
    for name, value in values.items():
        if isinstance(value, dict | list) or not name or "=" in name or "\0" in f"{name}{value}":
            raise Fail(
                f"The setting {name!r} in {path} must have a plain name and text as its value.",
                "InvalidSettings",
            )
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in values.items()
        if value is not None
    }


@contextmanager
def project_settings(project: Path, overrides: Mapping[str, str] | None = None) -> Iterator[None]:
    """Set the process's environment for the project. What it already has wins over the file."""
    if not project.is_dir():
        raise Fail(f"There is no folder {project}. `headrace init {project}` starts a project.", "NoProject")
    defaults = {"HEADRACE_STATE": "sqlite", **read_settings(project)}
    chosen = {
        name: value
        for name, value in defaults.items()
        if not (name in os.environ or name.upper() in os.environ)
    }
    chosen |= {**(overrides or {}), "HEADRACE_PROJECT": str(project)}
    before = {name: os.environ.get(name) for name in chosen}
    os.environ.update(chosen)
    try:
        # Also for a command that only reads, so that it shows no step of a dead process as stopping.
        with executing.knowing(processes_in(project / ".headrace" / "hosts")):
            yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
