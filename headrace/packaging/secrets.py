"""Looks for secrets in what is about to be deployed, where anyone who can read the package would get them."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from headrace.core.json_files import read_text
from headrace.core.redaction import has_credential
from headrace.packaging.contents import json_or_none, python_nodes

_PLACEHOLDER = re.compile(r"[@$]?\{[^{}]*\}|\$\w+|%\(?\w+|<[^<>]*>|\*{3,}")
_SECRET_SETTING = re.compile(r"(?i)(password|pwd|secret|token|key)$")
# Narrower than for settings, because definitions have harmless fields such as primary_key.
_SECRET_FIELD = re.compile(
    r"(?i)(password|pwd|secret|(access|refresh|sas)_?token|(account|api|access|function|principal)_?key)$"
)
_SHORTEST_SECRET = 12


def secrets_in(name: str, file: Path, settings: Mapping[str, str]) -> Iterator[str]:
    """Where the file seems to hold one. The secret itself is never given."""
    text = read_text(file)
    for setting, value in settings.items():
        if _is_secret_setting(setting, value) and value in text:
            yield f"{name} (the value of the setting {setting})"
    if file.suffix == ".py":
        for node in python_nodes(file):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and is_credential(node.value):
                yield f"{name}:{node.lineno}"
    elif file.suffix.lower() == ".json" and (document := json_or_none(file)) is not None:
        yield from (f"{name} ({key})" for key in _secret_keys(document, ""))
    else:
        yield from (
            f"{name}:{number}" for number, line in enumerate(text.splitlines(), 1) if is_credential(line)
        )


def holds_any(file: Path, keys: list[str]) -> bool:
    return any(key in read_text(file) for key in keys if len(key) >= _SHORTEST_SECRET)


def is_credential(text: str) -> bool:
    return has_credential(_PLACEHOLDER.sub(" ", text))


def _is_secret_setting(name: str, value: str) -> bool:
    return len(value) >= _SHORTEST_SECRET and bool(_SECRET_SETTING.search(name) or has_credential(value))


def _secret_keys(node: object, key: str) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _secret_keys(item, key)
    elif isinstance(node, dict):
        is_secure = any(
            name.lower() == "type" and str(value).lower() == "securestring" for name, value in node.items()
        )
        for name, value in node.items():
            is_own_value = name.lower() in ("value", "defaultvalue")
            if is_secure and is_own_value and isinstance(value, str) and _is_literal(value):
                yield key
            else:
                yield from _secret_keys(value, key if is_own_value else name)
    elif isinstance(node, str) and (is_credential(node) or (_SECRET_FIELD.search(key) and _is_literal(node))):
        yield key


def _is_literal(text: str) -> bool:
    """Not an expression of ADF or ARM, nor what an export leaves in a secret's place."""
    is_connection_string = ";" in text and "=" in text  # It is a secret only if it holds a credential.
    return not (text.startswith(("@", "[")) or is_connection_string) and bool(
        _PLACEHOLDER.sub("", text).strip()
    )
