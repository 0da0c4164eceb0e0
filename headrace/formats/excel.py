"""Reads a sheet of a workbook. A sheet is held in memory whole, which Excel's own limits bound."""

import re
import zipfile
from array import array
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from headrace.core.errors import Fail
from headrace.datasets import Excel
from headrace.formats.base import FormatHandler, seekable
from headrace.formats.headers import (
    SAMPLE_ROWS,
    Header,
    filled,
    find_header,
    is_blank,
    name_columns,
    unclear_header,
    unnamed_column,
)
from headrace.rows.names import listed, match_names, positional_names
from headrace.rows.records import batch_of, groups_of, text_of
from headrace.rows.source import Chunk, Record

LARGEST_WORKBOOK = 1 << 30
"""Unpacked."""
_LONGEST_COVER = 30
_HEADER_FIX = 'if this is not the header, give Excel(range="A3") or Excel(header=False).'
_RANGE = re.compile(r"([A-Z]{1,3})([1-9]\d*)?(?::([A-Z]{1,3})([1-9]\d*)?)?")

type _Row = tuple[int, list[Any]]


class ExcelHandler(FormatHandler[Excel]):
    def sheet_names(self) -> list[str]:
        with self._workbook() as workbook:
            return workbook.sheet_names

    def records(self) -> Generator[Record]:
        _, names, rows = self._table()
        for _, cells in rows:
            yield dict(zip(names, cells, strict=True))

    def raw_chunks(self) -> Generator[Chunk]:
        where, names, rows = self._table()
        if names:
            yield Chunk(batch_of(names, [()] * len(names), where), _row_locations(where, ()))
        for group in groups_of(rows):
            numbers, cells = zip(*group, strict=True)
            columns = list(zip(*cells, strict=True))
            yield Chunk(batch_of(names, columns, where), _row_locations(where, array("l", numbers)))

    @contextmanager
    def _workbook(self) -> Iterator[CalamineWorkbook]:
        with seekable(self.open) as stream:
            try:
                self._require_size(stream)
                with CalamineWorkbook.from_filelike(stream) as workbook:
                    yield workbook
            except (CalamineError, zipfile.BadZipFile) as error:
                raise Fail(
                    f"{self.name} cannot be read as a workbook ({error}). Save it again from Excel without "
                    "a password, or give the dataset its real format.",
                    "InvalidWorkbook",
                ) from None

    def _require_size(self, stream: IO[bytes]) -> None:
        if zipfile.is_zipfile(stream):
            with zipfile.ZipFile(stream) as archive:
                if sum(member.file_size for member in archive.infolist()) > LARGEST_WORKBOOK:
                    raise Fail(
                        f"{self.name} unpacks to more than 1 GB. Save its sheets as CSV.", "WorkbookTooLarge"
                    )
        stream.seek(0)

    def _sheet(self, workbook: CalamineWorkbook) -> CalamineSheet:
        wanted, names = self.format.sheet, workbook.sheet_names
        if wanted is None:
            return _likely_sheet(workbook)
        if isinstance(wanted, str):
            name = match_names([wanted], names).get(wanted)
        else:
            name = names[wanted] if 0 <= wanted < len(names) else None
        if name is None:
            raise Fail(
                f"{self.name} has no sheet {wanted!r}. Its sheets, from 0, are {listed(names)}.",
                "SheetNotFound",
            )
        return workbook.get_sheet_by_name(name, load_merged_cells=False)

    def _table(self) -> tuple[str, list[str], Iterator[_Row]]:
        """What errors call the sheet, its columns, and its rows with their numbers."""
        with self._workbook() as workbook:
            sheet = self._sheet(workbook)
        where = f"{self.name}, sheet '{sheet.name}'"
        rows = self._cells(sheet)
        first = next((row for row in rows if filled(row[1])), None)
        if first is None:
            return where, [], iter(())
        sample = [first, *islice(rows, SAMPLE_ROWS)]
        names: Sequence[str | None] = positional_names(len(first[1]))
        if self.format.header:
            index, rival = Header(0) if self.format.range else find_header([cells for _, cells in sample])
            if rival:
                ranges = (f'Excel(range="A{sample[row][0]}")' for row in (index, rival))
                raise unclear_header(f"{where}, row {sample[index][0]}", *ranges)
            (number, header), sample = sample[index], sample[index + 1 :]
            below = [cells for _, cells in sample]
            names = name_columns(list(map(text_of, header)), below, f"{where}, row {number}", _HEADER_FIX)
        return where, list(filter(None, names)), self._named_cells(chain(sample, rows), names, where)

    def _named_cells(self, rows: Iterator[_Row], names: Sequence[str | None], where: str) -> Iterator[_Row]:
        unnamed = [index for index, name in enumerate(names) if not name]
        null = self.format.null
        for number, cells in rows:
            if all(map(is_blank, cells)):
                continue
            if unnamed:
                for index in unnamed:
                    if not is_blank(cells[index]):
                        raise unnamed_column(f"{where}, row {number}", index, _HEADER_FIX)
                cells = [cell for name, cell in zip(names, cells, strict=True) if name]
            if self.format.as_text:
                cells = list(map(text_of, cells))
            yield number, [None if cell == null else cell for cell in cells] if null else cells

    def _cells(self, sheet: CalamineSheet) -> Iterator[_Row]:
        if sheet.start is None or sheet.end is None:
            return
        (_, used_left), (_, used_right) = sheet.start, sheet.end
        top, left, bottom, right = (
            _bounds(self.format.range) if self.format.range else (0, used_left, None, None)
        )
        width = max(0, (used_right if right is None else right) - left + 1)
        # The library's rows begin at the top of the sheet but at the first column that is used.
        margin = [None] * max(0, used_left - left)
        rows: Iterator[_Row] = enumerate(sheet.iter_rows(preserve_errors=True), 1)
        for number, row in islice(rows, top, None if bottom is None else bottom + 1):
            cells = (margin + list(map(_value, row[max(0, left - used_left) :])))[:width]
            yield number, cells + [None] * (width - len(cells))


def _likely_sheet(workbook: CalamineWorkbook) -> CalamineSheet:
    """The first visible sheet that has a table, passing over covers and notes."""
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    visible = [sheet for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    tallest: CalamineSheet | None = None
    for metadata in visible or workbook.sheets_metadata:
        sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
        if sheet.width > 1 or _is_list(sheet):
            return sheet
        if tallest is None or (tallest.height < 2 <= sheet.height) or not tallest.height:
            tallest = sheet
    if tallest is None:
        raise CalamineError("it has no sheets")
    return tallest


def _is_list(sheet: CalamineSheet) -> bool:
    """Whether a sheet of one column holds data. A cover is a few lines, most of several words."""
    if sheet.height > _LONGEST_COVER:
        return True
    cells = [row[0] for row in sheet.to_python() if filled(row)]
    single = [cell for cell in cells[1:] if not isinstance(cell, str) or len(cell.split()) == 1]
    return len(single) * 2 >= len(cells) > 0


def _value(cell: Any) -> Any:
    """Excel stores every number as a float, and an error such as #N/A as a code."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) <= 1 << 53 else cell
    return cell.value if type(cell) is CellError else None if cell == "" else cell


def _bounds(cells: str) -> tuple[int, int, int | None, int | None]:
    """The top, left, bottom and right of a range, from 0."""
    if found := _RANGE.fullmatch(cells.replace("$", "").strip().upper()):
        top, left = int(found[2] or 1) - 1, _column(found[1])
        bottom, right = int(found[4]) - 1 if found[4] else None, _column(found[3]) if found[3] else None
        if (bottom is None or bottom >= top) and (right is None or right >= left):
            return top, left, bottom, right
    raise Fail(f"{cells!r} is not a range of cells. Write it like B2:D9, or B2.", "InvalidDataset")


def _column(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _row_locations(where: str, numbers: Sequence[int]) -> Callable[[int], str]:
    return lambda index: f"{where}, row {numbers[index]}"
