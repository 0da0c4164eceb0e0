"""Reads CSV a piece at a time: with Arrow where a piece is regular, and row by row where it is not."""

from array import array
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from headrace.core.errors import Fail
from headrace.datasets import Csv
from headrace.formats.base import LONGEST_ROW, FormatHandler, write_text
from headrace.formats.csv.dialect import require_valid
from headrace.formats.csv.layout import HEADER_FIX, Layout, find_layout
from headrace.formats.csv.writing import csv_text
from headrace.formats.headers import is_blank, unnamed_column
from headrace.rows.names import positional_names
from headrace.rows.source import BadRow, Chunk

PIECE_SIZE = 1 << 20
_HEAD_SIZE = 1 << 16


class CsvHandler(FormatHandler[Csv]):
    def chunks(self) -> Generator[Chunk]:
        require_valid(self.format)
        with self.open_text(self.format.encoding) as file:
            text, is_whole, layout = file.read(1).removeprefix("\ufeff"), False, None

            def read_more(size: int, line: int) -> None:
                nonlocal text, is_whole
                if len(text) > LONGEST_ROW:
                    raise Fail(
                        f"{self.name}, line {line}: the row is longer than {LONGEST_ROW >> 20} MB. "
                        "Look there for a quote that is never closed, or give Csv(newline=...).",
                        "RowTooLong",
                    )
                size = max(size, len(text))
                more = file.read(size)
                text, is_whole = text + more, len(more) < size
                if is_whole:  # Old DOS programs end a file with Ctrl-Z.
                    text = text[:-1] if text.endswith("\n\x1a") else text

            while layout is None:
                if is_whole:
                    return
                read_more(_HEAD_SIZE, 1)
                layout = find_layout(text, is_whole, self.format, self.name)
            parser = _Parser(layout, self.name, text)
            text = text[layout.start :]
            while True:
                if not is_whole:
                    read_more(PIECE_SIZE, parser.line)
                chunk, used = parser.parse(text, is_whole)
                text = text[used:]
                yield chunk
                if is_whole:
                    return

    @classmethod
    def write(cls, format: Csv, schema: pa.Schema, batches: Iterable[pa.RecordBatch], out: IO[bytes]) -> None:
        write_text(csv_text(format, schema, batches), format.encoding, out)


class _Parser:
    def __init__(self, layout: Layout, name: str, head: str) -> None:
        self._dialect = layout.dialect
        self._csv = layout.dialect.csv
        self._names = layout.names
        self._name = name
        self._break = "\n" if "\n" in head else "\r"
        self._row = 1
        self.line = head.count(self._break, 0, layout.start) + 1

    @cached_property
    def _schema(self) -> pa.Schema:
        """Its metadata tells a later conversion how this file spells dates and numbers."""
        spelling = {"date_format": self._csv.date_format, "decimal": self._csv.decimal}
        if self._dialect.delimiter == ";" and not (self._csv.delimiter or self._csv.decimal):
            spelling["semicolons"] = "found"
        metadata = {key: value for key, value in spelling.items() if value} or None
        return pa.schema(pa.field(name, pa.string(), metadata=metadata) for name in self._names if name)

    def parse(self, text: str, is_whole: bool) -> tuple[Chunk, int]:
        """The whole rows at the start of the text, and how much of the text they took."""
        end = len(text) if is_whole else self._likely_end(text)
        chunk = self._with_arrow(text[:end], is_whole)
        return (chunk, end) if chunk else self._row_by_row(text, is_whole)

    def _likely_end(self, text: str) -> int:
        """The last line break with an even number of quotes before it."""
        end = text.rfind(self._break) + 1
        quote = self._csv.quote
        if quote and quote in text and not self._dialect.escape:
            quotes = text.count(quote, 0, end)
            while quotes % 2:
                earlier = text.rfind(self._break, 0, text.rfind(quote, 0, end)) + 1
                quotes, end = quotes - text.count(quote, earlier, end), earlier
        return end

    def _with_arrow(self, text: str, is_whole: bool) -> Chunk | None:
        if (pattern := self._dialect.regular_rows) is None:
            return None
        if is_whole and self._csv.newline is None and not self._csv.keep_empty_rows:
            text = text.rstrip("\r\n") + self._break
        elif is_whole and not text.endswith(("\r", "\n")):
            text += self._csv.newline or self._break
        # Arrow would drop a byte order mark at the start of any piece, though here it is data.
        if text.startswith("\ufeff"):
            return None
        data = text.encode(errors="surrogatepass")
        if not pc.match_substring_regex(pa.array([data], pa.binary()), pattern)[0].as_py():
            return None
        columns = positional_names(len(self._names))
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=columns),
                arrow_csv.ParseOptions(
                    delimiter=self._dialect.delimiter,
                    quote_char=self._csv.quote or False,
                    escape_char=self._dialect.escape or False,
                    newlines_in_values=True,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(columns, pa.string()),
                    null_values=list(self._csv.nulls),
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        arrays = [
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
        ]
        if any(
            not name and values.null_count < len(values)
            for name, values in zip(self._names, arrays, strict=True)
        ):
            return None
        count, breaks = table.num_rows, text.count(self._break)
        lines: Sequence[int] = range(self.line, self.line + count)
        if breaks != count:
            inside = [pc.fill_null(pc.count_substring(values, self._break), 0) for values in arrays]
            spans = pa.repeat(1, count)
            for counts in inside:
                spans = pc.add(spans, counts)
            lines = array("q", accumulate(spans.to_pylist(), initial=self.line))
        where = _row_locations(self._name, range(self._row, self._row + count), lines)
        self._row, self.line = self._row + count, self.line + breaks
        named = [values for name, values in zip(self._names, arrays, strict=True) if name]
        return Chunk(pa.RecordBatch.from_arrays(named, schema=self._schema), where)

    def _row_by_row(self, text: str, is_whole: bool) -> tuple[Chunk, int]:
        width, used = len(self._names), 0
        unnamed = [index for index, name in enumerate(self._names) if not name]
        good: list[list[str | None]] = []
        malformed: list[BadRow] = []
        numbers, lines = array("q"), array("q")
        for start, used, cells, is_empty, problem in self._dialect.rows(text, is_whole):
            line, self.line = self.line, self.line + text.count(self._break, start, used)
            if is_empty and not (self._csv.keep_empty_rows and len(cells) == width):
                continue
            if len(cells) < width and (self._csv.pad_short_rows or not any(self._names[len(cells) :])):
                cells += [None] * (width - len(cells))
            if problem or len(cells) != width:
                where = _row_locations(self._name, [self._row], [line])(0)
                reason = problem or self._wrong_width(len(cells))
                malformed.append(BadRow(where, reason, text[start:used].rstrip("\r\n")))
            else:
                for index in unnamed:
                    if not is_blank(cells[index]):
                        raise unnamed_column(f"{self._name}, line {line}", index, HEADER_FIX)
                good.append(cells)
                numbers.append(self._row)
                lines.append(line)
            self._row += 1
        columns = list(zip(*good, strict=True)) or [()] * width
        named = [
            pa.array(values, pa.string()) for name, values in zip(self._names, columns, strict=True) if name
        ]
        batch = pa.RecordBatch.from_arrays(named, schema=self._schema)
        return Chunk(batch, _row_locations(self._name, numbers, lines), malformed), used

    def _wrong_width(self, count: int) -> str:
        width = len(self._names)
        first = "the header" if self._csv.header else "the first row"
        problem = f"the row has {count} value{'s' * (count != 1)} and {first} has {width}."
        if count < width:
            return f"{problem} Correct the row, or fill such rows with nulls: Csv(pad_short_rows=True)."
        if self._row == 1:
            return (
                f"{problem} If there is a title above the header, give Csv(skip_lines=...); "
                f"if {self._dialect.delimiter!r} is not the delimiter, give Csv(delimiter=...)."
            )
        return f"{problem} A value that holds {self._dialect.delimiter!r} needs quotes around it."


def _row_locations(name: str, rows: Sequence[int], lines: Sequence[int]) -> Callable[[int], str]:
    return lambda index: f"{name}, row {rows[index]} (line {lines[index]})"
