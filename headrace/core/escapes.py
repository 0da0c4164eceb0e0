"""Undoes the ways in which a text gets quoted, so that it can be recognised in any of them.

A text and its quoted forms all have the same *bare* form, however often and in whichever order they went
through `repr`, JSON, a URL, HTML, a shell or a SQL literal. The bare form is only for comparing: it has
lost its quotes and backslashes.
"""

import html
import re
from bisect import bisect_right
from collections.abc import Callable

type Span = tuple[int, int]

_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(128, 256)}
_NO_QUOTES = str.maketrans("+", " ", "\\'\"")  # In a URL's query, a plus is a space.


def text_of_bytes(content: bytes) -> str:
    """Read as UTF-8, and as Latin-1 where that fails, since `\\xe9` may stand for a byte or for a letter."""
    return content.decode(errors="surrogateescape").translate(_STRAY_BYTES)


def _percents(found: re.Match[str]) -> str:
    return text_of_bytes(bytes(int(each[-2:], 16) for each in found[0].split("%")[1:]))


def _backslashes(found: re.Match[str]) -> str:
    escapes = found[0].replace("\\", " ").split()
    kind, digits = escapes[0][0], "".join(each[1:] for each in escapes)
    if kind == "x":
        return text_of_bytes(bytes.fromhex(digits))
    if kind == "u":  # JSON writes an emoji as two of these.
        return bytes.fromhex(digits).decode("utf-16-be", errors="surrogatepass")
    return chr(int(digits, 16)) if kind == "U" else _LETTERS[kind]


def _entity(found: re.Match[str]) -> str:
    return html.unescape(f"&{found[1]};")


def _spacing(found: re.Match[str]) -> str:
    return " " if found[0].strip("\\'\"") else ""


type _Rule = tuple[re.Pattern[str], Callable[[re.Match[str]], str]]

# Quoting again turns % into %25, one backslash into two and & into &amp;, so each rule takes any number.
_ESCAPES: tuple[_Rule, ...] = (
    (re.compile(r"(?:%(?:25)*[0-9A-Fa-f]{2})+"), _percents),
    (
        re.compile(
            r"""(?x) \\(?<!\\\\)\\*+
            (?: x[0-9A-Fa-f]{2} (?:\\++x[0-9A-Fa-f]{2})*
              | u[0-9A-Fa-f]{4} (?:\\++u[0-9A-Fa-f]{4})*
              | U00(?:0[0-9A-Fa-f]|10)[0-9A-Fa-f]{4}
              | [nrtbf] )"""
        ),
        _backslashes,
    ),
    (re.compile(r"&(?:amp;)*(amp|lt|gt|quot|apos|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});"), _entity),
)
_QUOTES_AND_SPACES: _Rule = (re.compile(r"""[\s+\\'"]+"""), _spacing)


def bare(text: str) -> str:
    """The bare form, without space at its ends."""
    for pattern, undo in _ESCAPES:
        text = pattern.sub(undo, text)
    return " ".join(text.translate(_NO_QUOTES).split())


class BareText:
    """The bare form with the way back to the original. It takes longer to make than `bare`."""

    def __init__(self, text: str) -> None:
        self._rounds: list[list[tuple[int, int, int, int]]] = []
        for rule in (*_ESCAPES, _QUOTES_AND_SPACES):
            text = self._apply(rule, text)
        self.text = text

    def _apply(self, rule: _Rule, text: str) -> str:
        """Notes each change as its new start and end, and its old start and end."""
        pattern, undo = rule
        changes = [(0, 0, 0, 0)]

        def change(found: re.Match[str]) -> str:
            _, new_end, _, old_end = changes[-1]
            start, undone = new_end + found.start() - old_end, undo(found)
            changes.append((start, start + len(undone), *found.span()))
            return undone

        self._rounds.append(changes)
        return pattern.sub(change, text)

    def original(self, span: Span) -> Span:
        """Where a stretch of the bare form came from."""
        start, end = span
        for changes in reversed(self._rounds):
            start, end = _source(changes, start)[0], _source(changes, end - 1)[1]
        return start, end


def _source(changes: list[tuple[int, int, int, int]], position: int) -> Span:
    _, new_end, old_start, old_end = changes[bisect_right(changes, position, key=lambda each: each[0]) - 1]
    if position < new_end:
        return old_start, old_end
    return old_end + position - new_end, old_end + position - new_end + 1
