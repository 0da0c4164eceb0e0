"""Works out from the top of a CSV file what its delimiter, its header and its columns are."""

import re
from dataclasses import dataclass, replace
from itertools import dropwhile, islice

from headrace.core.errors import Fail
from headrace.datasets import Csv
from headrace.formats.csv.dialect import DELIMITERS, Dialect, TextRow
from headrace.formats.headers import SAMPLE_ROWS, Header, find_header, is_blank, name_columns, unclear_header
from headrace.rows.names import positional_names, require_few_columns

LONGEST_HEAD = 2 << 20
HEADER_FIX = "if this is not the header, give Csv(skip_lines=...) or Csv(header=False)."
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?(?:\r\n|\n|\r)', re.IGNORECASE)
_SIGNATURES = {
    "PK\x03\x04": "a workbook or a zip archive",
    "PAR1\x15": "Parquet",
    "<!doctype html": "a web page",
}


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str | None]
    """None for a column that has no name and must stay empty."""
    start: int
    """Where the rows begin in the text."""


@dataclass(frozen=True)
class _Guess:
    dialect: Dialect
    first: TextRow
    below: list[TextRow]
    title_lines: int = 0
    """If the first row may as well be a title, how many lines that title has."""

    @property
    def width(self) -> int:
        """One more than the header has, when every row below it ends with a delimiter."""
        width = len(self.first.cells)
        trailing = (len(row.cells) == width + 1 and row.cells[-1] is None for row in self.below)
        return width + bool(self.below and all(trailing))

    @property
    def agreement(self) -> float:
        width = self.width
        return sum(len(row.cells) == width for row in self.below) / len(self.below) if self.below else 1.0


def find_layout(text: str, is_whole: bool, csv: Csv, name: str) -> Layout | None:
    """None when the text has no rows, or too few so far to tell."""
    _require_text(text, name)
    if len(text) > 2 * LONGEST_HEAD:
        raise Fail(
            f"{name} has no whole row in its first {LONGEST_HEAD >> 20} MB. Look for a quote that is never "
            "closed, or say how its rows end: Csv(newline=...).",
            "RowTooLong",
        )
    offset = 0
    if declared := _DECLARED_DELIMITER.match(text):  # Excel's way of naming the delimiter.
        csv, offset = replace(csv, delimiter=csv.delimiter or declared[1]), declared.end()
    row_end = Dialect(csv, ",").row_end
    for _ in range(csv.skip_lines or 0):
        while (ending := row_end.search(text, offset)) and ending.start() == offset:
            offset = ending.end()
        if not ending:
            return None
        offset = ending.end()
    if csv.header and csv.newline is None:
        offset = len(text) - len(text[offset:].lstrip("\r\n"))
    above, text = text[:offset], text[offset:]
    candidates = (
        [csv.delimiter] if csv.delimiter else [mark for mark in DELIMITERS if mark in text or mark == ","]
    )
    guesses = [guess for mark in candidates if (guess := _guess(Dialect(csv, mark), text, is_whole))]
    if not guesses:
        return None
    best = _best(guesses, name)
    if not is_whole and not best.below and len(text) < LONGEST_HEAD // 2:
        return None
    require_few_columns(len(best.first.cells), name)
    if not csv.header:
        return Layout(best.dialect, list(positional_names(len(best.first.cells))), offset + best.first.start)
    where = f"{name}, line {len(row_end.findall(above + text[: best.first.start])) + 1}"
    if best.first.problem:
        raise Fail(f"{where}: {best.first.problem}", "BadRow")
    if best.title_lines:
        raise unclear_header(where, "Csv(skip_lines=0)", f"Csv(skip_lines={best.title_lines})")
    header = [csv.nulls[0] if cell is None else cell for cell in best.first.cells]
    header += [""] * (best.width - len(header))
    names = name_columns(
        header, [row.cells for row in best.below if len(row.cells) == len(header)], where, HEADER_FIX
    )
    return Layout(best.dialect, names, offset + best.first.end)


def _require_text(text: str, name: str) -> None:
    for signature, kind in _SIGNATURES.items():
        if text[: len(signature)].lower() == signature.lower():
            raise Fail(f"{name} is {kind}, not CSV. Give the dataset its real format.", "WrongFormat")
    if text[:40].count("\0") * 3 > len(text[:40]):
        raise Fail(
            f'{name} is full of NUL characters. If it is text, give its encoding: Csv(encoding="utf-16-le").',
            "InvalidEncoding",
        )


def _guess(dialect: Dialect, text: str, is_whole: bool) -> _Guess | None:
    csv = dialect.csv
    keeps_empty = csv.keep_empty_rows and not csv.header
    rows = list(
        islice(
            dropwhile(lambda row: row.is_empty and not keeps_empty, dialect.rows(text, is_whole)), SAMPLE_ROWS
        )
    )
    if not rows:
        return None
    may_have_title = csv.header and csv.skip_lines is None
    index, rival = (
        find_header([[] if row.is_empty else row.cells for row in rows]) if may_have_title else Header(0)
    )
    first = rows[index]
    spaced = text.count(dialect.delimiter + " ", first.start, first.end)
    is_bare = all(cell and cell.startswith(" ") and not is_blank(cell) for cell in first.cells[1:])
    if csv.header and not dialect.is_spaced and is_bare and spaced >= len(first.cells) - 1 > 0:
        return _guess(replace(dialect, is_spaced=True), text, is_whole)
    title_lines = len(list(filter(None, dialect.row_end.split(text[: rows[rival].start])))) if rival else 0
    return _Guess(dialect, first, [row for row in rows[index + 1 :] if not row.is_empty], title_lines)


def _best(guesses: list[_Guess], name: str) -> _Guess:
    splitting = [guess for guess in guesses if len(guess.first.cells) > 1]
    if not splitting:
        # A one-cell first row over evenly split rows may be a title. The first row's error will say so.
        for guess in guesses:
            widths = {len(row.cells) for row in guess.below}
            if len(widths) == 1 and widths != {1} and len(guess.below) > 1:
                return guess
        return next((guess for guess in guesses if not guess.first.problem), guesses[0])

    def merit(guess: _Guess) -> tuple[float, int]:
        return guess.agreement, -guess.first.start

    best, *others = sorted(splitting, key=lambda guess: (merit(guess), guess.width), reverse=True)
    if others and merit(others[0]) == merit(best) and best.agreement == 1:
        raise Fail(
            f"{name} splits into columns at {best.dialect.delimiter!r} and just as well at "
            f"{others[0].dialect.delimiter!r}. Say which it is: Csv(delimiter=...).",
            "AmbiguousDelimiter",
        )
    return best
