"""Finds templates, fills them in, and shortens what does not fit."""

import json
from bisect import bisect_left
from collections.abc import Callable, Mapping
from pathlib import Path
from string import Template
from typing import Any

from headrace.core.errors import Fail, did_you_mean
from headrace.core.settings import project_folder
from notifications.message import as_html

type Values = Mapping[str, str]
type Escape = Callable[[str], str]
# The JSON objects around a string, the nearest last. There are always at least two, if only empty ones.
type Parents = list[dict[str, Any]]

_SHIPPED = Path(__file__).parent / "templates"
_HTML_SUFFIX = "_html"


class TemplateFile:
    """The file that gives the template `name` its form for one channel, such as `alert.html`.

    A project's own file comes before a shipped one, and `default` stands in for a form that is absent.
    """

    def __init__(self, name: str, extension: str) -> None:
        folders = (project_folder() / "templates", _SHIPPED)
        files = {path.name.lower(): path for folder in reversed(folders) for path in folder.glob("*.*")}
        known = {file.partition(".")[0] for file in files}
        if name.lower() not in known:
            raise Fail(
                f"There is no notification template '{name}'. Add the file templates/{name}.{extension}."
                + did_you_mean(name, known),
                "BadTemplate",
            )
        path = files.get(f"{name.lower()}.{extension}") or files[f"default.{extension}"]
        self.name = f"templates/{path.name}"
        try:
            self.text = path.read_text(encoding="utf-8-sig")
        except UnicodeError:
            raise Fail(f"{self.name} is not UTF-8 text. Save it as UTF-8.", "BadTemplate") from None

    def fill(self, text: str, values: Values, escape: Escape = str) -> str:
        """`text`, which is this file or a string in it, with each `$name` replaced by its escaped value."""
        template = Template(text)
        found = {name: self._value(name, values, escape) for name in template.get_identifiers()}
        return template.safe_substitute(found)

    def fill_json(self, fill: Callable[[str, str, Parents], str]) -> Any:
        """This file as JSON, with each string replaced by `fill(string, its key, the objects around it)`.

        Values go in after the file is parsed, so that none can change its structure.
        """

        def walk(node: Any, key: str, parents: Parents) -> Any:
            if isinstance(node, dict):
                return {name: walk(child, name, [*parents, node]) for name, child in node.items()}
            if isinstance(node, list):
                return [walk(child, key, parents) for child in node]
            return fill(node, key, parents) if isinstance(node, str) else node

        try:
            document = json.loads(self.text)
        except ValueError as error:
            raise Fail(
                f'{self.name} is not valid JSON: {error}. A placeholder goes inside quotes: "$message".',
                "BadTemplate",
            ) from None
        return walk(document, "", [{}, {}])

    def _value(self, name: str, values: Values, escape: Escape) -> str:
        if name in values:
            return escape(values[name])
        if (plain := name.removesuffix(_HTML_SUFFIX)) in values:
            return as_html(values[plain])
        raise Fail(
            f"{self.name} uses ${name}, which has no value. Pass it in notify(values=...), or write $$ for a"
            f" dollar sign.{did_you_mean(name, values)}",
            "BadTemplate",
        )


def shorten(text: str, length: int) -> str:
    """The first `length` characters, and a note of how many are left out, unless the note is no shorter."""
    shortened = f"{text[:length]}… [{len(text) - length:,} characters cut]"
    return shortened if len(shortened) < len(text) else text


def fit[T](render: Callable[[Values], T], values: Values, fits: Callable[[T], bool]) -> tuple[T, bool]:
    """The rendering with as much of the longest values as fits, and whether any had to be shortened."""
    if fits(whole := render(values)):
        return whole, False

    def cut_to(length: int) -> T:
        return render(
            {name: text if name == "link" else shorten(text, length) for name, text in values.items()}
        )

    too_long = bisect_left(range(max(map(len, values.values()))), True, key=lambda n: not fits(cut_to(n)))
    if too_long == 0:
        raise Fail("The notification's template is too large for its channel. Shorten it.", "BadTemplate")
    return cut_to(too_long - 1), True


def json_size(document: Any) -> int:
    """Bytes in the most wasteful spelling of JSON, since a service may write it out again to measure it."""
    return len(json.dumps(document))
