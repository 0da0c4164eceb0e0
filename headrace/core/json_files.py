"""Reads the files that people edit by hand: settings, host.json and ADF's definitions.

JSON that is data is read by `headrace.formats`, which is strict.
"""

import json
from pathlib import Path
from typing import Any


def decode_text(content: bytes, errors: str = "replace") -> str:
    """Windows PowerShell writes UTF-16, and Notepad may add a byte order mark."""
    return content.decode(json.detect_encoding(content), errors)


def read_text(file: Path) -> str:
    return decode_text(file.read_bytes())


def read_json(file: Path, errors: str = "strict") -> Any:
    """Raises ValueError with the reason, which never quotes the file, since it may hold secrets."""
    try:
        return parse_json(decode_text(file.read_bytes(), errors))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 or UTF-16. Save it as UTF-8") from None


def parse_json(text: str) -> Any:
    """Parse JSON as Azure does, which allows line breaks in strings, comments and single quotes."""
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as strict:
        import pyjson5  # Kept out of the cold start.

        try:  # Only as a fallback: JSON5 allows no line break in a string, and its errors give no line.
            return pyjson5.decode(text, maxdepth=200)
        except pyjson5.Json5Exception:
            position = f"line {strict.lineno}, column {strict.colno}"
            raise ValueError(f"it is not valid JSON ({strict.msg}: {position})") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except ValueError:
        raise ValueError("the JSON holds a number that is too long") from None
