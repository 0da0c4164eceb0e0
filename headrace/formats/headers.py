"""Finds the header among the first rows of a CSV file or a sheet, and names the columns from it."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from headrace.core.errors import Fail
from headrace.rows.names import positional_names

type Cells = Sequence[object]

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 20
_VALUE = re.compile(r"[-+(]?[$€£]?\s*\d[\d\s.,:/TZ+-]*[%)]?|true|false|\S+@\S+\.\w+", re.IGNORECASE)
_YEAR_OR_PERIOD = re.compile(r"(19|20)\d\d(-\d\d){0,2}")
_NO_VALUE = re.compile(
    r"#.*|\W*|n/?a|n\.a\.?|nan|null|none|nil|unknown|missing|pending|tb[acd]", re.IGNORECASE
)
_INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\u200b\ufeff")


class Header(NamedTuple):
    row: int
    rival: int | None = None
    """A later row that is as likely to be the header, so that the user has to say."""


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(row: Cells) -> int:
    return sum(not is_blank(cell) for cell in row)


def find_header(rows: Sequence[Cells]) -> Header:
    """The header is the first row with anything in it, unless that is plainly a title.

    Passing over a row that is not a title would lose data, so it takes evidence: the rows above
    are narrower than a row of names which spans the whole table, and something sets them apart.
    """
    occupied = [index for index, row in enumerate(rows) if filled(row)]
    if not occupied:
        return Header(0)
    widest = max(map(filled, rows))
    if widest == 1:
        return _header_of_one_column(rows, occupied)
    if header := _below_wide_title(rows, occupied):
        return header
    for position, index in enumerate(occupied[: _MOST_TITLE_ROWS + 1]):
        above = [rows[earlier] for earlier in occupied[:position]]
        below = [rows[later] for later in occupied[position + 1 :]]
        width = filled(rows[index])
        if any(filled(row) >= width for row in above):
            continue
        usual = sorted(map(filled, below))[len(below) // 2] if below else widest
        if width < max(2, usual):
            continue
        if (
            above
            and _are_names(rows[index])
            and _is_title(above, rows[index], below, _is_set_apart(occupied, position))
        ):
            return Header(index)
        if not above or filled(above[0]) > 1:
            break
    return Header(occupied[0])


def _is_set_apart(occupied: list[int], position: int) -> bool:
    """Whether more empty rows come before this row than between the others."""
    gaps = [later - earlier for earlier, later in pairwise(occupied)]
    return gaps.pop(position - 1) > min(gaps, default=1)


def _heads_values(name: object, below: Sequence[object]) -> bool:
    """Whether the cell looks like a column name: a word, with only numbers or dates below it."""
    is_word = isinstance(name, str) and not (_NO_VALUE.fullmatch(name.strip()) or re.search(r"\d", name))
    return is_word and bool(below) and all(map(_is_value, below))


def _weigh(first: int, second: int, *signs_of_title: bool) -> Header | None:
    """Decide between two rows of equal width. If all three signs hold, the first is a title above the header.

    If two hold it is ambiguous, and the user is asked. With fewer there is no evidence of a title.
    """
    return {3: Header(second), 2: Header(first, rival=second)}.get(sum(signs_of_title))


def _below_wide_title(rows: Sequence[Cells], occupied: list[int]) -> Header | None:
    """The first row may be a title that happens to fill the columns, like `Sales, March` over two."""
    if len(occupied) < 3:
        return None
    first, second, *below = (rows[index] for index in occupied)
    if not 1 < filled(first) == filled(second) >= max(map(filled, below)) or not _are_names(second):
        return None
    heads_values = any(
        _heads_values(name, [row[index] if index < len(row) else None for row in below])
        for index, name in enumerate(second)
    )
    is_prose = str(first[-1]).startswith(" ") and not str(second[-1]).startswith(" ")
    is_marked = is_prose or str(_first_cell(first)).endswith(":")
    if heads_values and is_marked:
        return Header(occupied[1])
    is_wordy = all(is_blank(cell) or _is_value(cell) or len(str(cell).split()) > 1 for cell in first)
    return _weigh(occupied[0], occupied[1], heads_values, is_marked or is_wordy, _is_set_apart(occupied, 1))


def _header_of_one_column(rows: Sequence[Cells], occupied: list[int]) -> Header:
    cells = [_first_cell(rows[index]) for index in occupied]
    is_wordy = len(str(cells[0]).split()) > 2
    for position, index in enumerate(occupied[1 : _MOST_TITLE_ROWS + 1], 1):
        if _is_value(cells[position]):
            break
        heads_values = _heads_values(cells[position], cells[position + 1 :])
        if header := _weigh(occupied[0], index, heads_values, is_wordy, _is_set_apart(occupied, position)):
            return header
    return Header(occupied[0])


def unclear_header(where: str, first: str, rival: str) -> Fail:
    return Fail(
        f"{where} may be the header or a title above it. If it is the header, give {first}; "
        f"if it is a title, give {rival}.",
        "AmbiguousHeader",
    )


def _first_cell(row: Cells) -> object:
    return next(cell for cell in row if not is_blank(cell))


def _is_title(above: Sequence[Cells], header: Cells, below: Sequence[Cells], is_set_apart: bool) -> bool:
    # Two rows of several cells may be the real table, with a broken row below, unless they are labels.
    unlabelled = [row for row in above if filled(row) > 1 and not str(_first_cell(row)).strip().endswith(":")]
    if len(unlabelled) > 1 or (unlabelled and not below):
        return False
    if is_set_apart:
        return True
    has_typed_values = any(map(_is_value, (cell for row in below for cell in row)))
    if filled(above[0]) > 1:
        return has_typed_values and filled(above[0]) * 2 <= filled(header) and not _are_names(above[0])
    first = str(_first_cell(above[0])).strip()
    is_padded = len(above[0]) == len(header) > 2
    return has_typed_values or is_padded or first.startswith("#") or len(first.split()) > 2


def _is_value(cell: object) -> bool:
    return not is_blank(cell) and (not isinstance(cell, str) or bool(_VALUE.fullmatch(cell.strip())))


def _are_names(row: Cells) -> bool:
    cells = [cell for cell in row if not is_blank(cell)]
    values = [cell for cell in cells if _is_value(cell)]
    # A table of figures by year has numbers for names, though never in its first column.
    are_periods = len(values) > 1 and all(_YEAR_OR_PERIOD.fullmatch(str(cell)) for cell in values)
    return not values or (are_periods and not _is_value(cells[0]))


def name_columns(
    header: Sequence[str | None], below: Sequence[Cells], where: str, fix: str
) -> list[str | None]:
    """A name for each column, or None for one that has neither a name nor any value."""
    names = [(cell or "").translate(_INVISIBLE).strip() or None for cell in header]
    for index, name in enumerate(names):
        if name is None and any(not is_blank(row[index]) for row in below if index < len(row)):
            # pandas and R save their row labels in a first column that has no name.
            if index > 0 or len(names) < 2 or not names[1]:
                raise unnamed_column(where, index, fix)
            names[0] = positional_names(1)[0]
    seen: set[str] = set()
    for name in filter(None, names):
        if name in seen:
            raise Fail(
                f"{where}: the header has '{name}' more than once. Rename one, or {fix}", "DuplicateColumn"
            )
        seen.add(name)
    return names


def unnamed_column(where: str, index: int, fix: str) -> Fail:
    return Fail(
        f"{where}: column {index + 1} has values but no name in the header. Name it, or {fix}",
        "UnnamedColumn",
    )
