"""Writes batches to a stream as CSV, JSON or Parquet."""

import codecs
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import reduce
from typing import IO, get_args, get_type_hints

import pyarrow as pa
import pyarrow.compute as pc

from headrace.core.errors import Fail
from headrace.datasets.formats import Csv, Excel, Format, Json, Parquet
from headrace.formats.base import require_encoding
from headrace.formats.csv_dialect import DELIMITERS, require_valid
from headrace.rows.json_values import ENCODER
from headrace.rows.records import groups_of, is_nested
from headrace.rows.source import Record
from headrace.rows.text import as_text, holds_any, plain, python_values, text_bytes

_ROW_GROUP_BYTES = 16 << 20
_CODECS = get_args(get_type_hints(Parquet)["codec"])
_END_OF_MICROSECONDS = len("2024-01-31 09:30:00.000000")
_JSON_ESCAPED = '"\\' + "".join(map(chr, range(32)))
_EMPTY = pa.scalar("", pa.string())
_FORMULA = r"^\s*[=+@-]"
_SIGNED_NUMBER = r"^\s*[+-][\d.,]*\d([eE][+-]?\d+)?\s*$"
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def write_rows(format: Format, schema: pa.Schema, batches: Iterable[pa.RecordBatch], out: IO[bytes]) -> None:
    match format:
        case Csv():
            _write_text(_csv_text(format, schema, batches), format.encoding, out)
        case Json():
            _write_json(format, map(_json_lines, batches), out)
        case Parquet():
            _write_parquet(format, schema, batches, out)
        case Excel():
            raise Fail(
                "Excel workbooks can be read but not written. Write CSV, which Excel opens.", "InvalidDataset"
            )


def _write_text(pieces: Iterable[bytes], encoding: str, out: IO[bytes]) -> None:
    require_encoding(encoding)
    encoder = None if encoding == "utf-8" else codecs.getincrementalencoder(encoding)()
    for piece in pieces:
        try:
            out.write(encoder.encode(piece.decode()) if encoder else piece)
        except UnicodeEncodeError as error:
            near = error.object[max(0, error.start - 20) : error.end + 20]
            raise Fail(
                f"{encoding} has no character {error.object[error.start]!r}, which is in {near!r}. "
                "Write UTF-8 instead.",
                "InvalidEncoding",
            ) from None


def _joined(*parts: str | pa.Array, **options: object) -> pa.Array:
    """The last part is the separator. Given text with no type, Arrow would search for modules each time."""
    typed = (pa.scalar(part, pa.string()) if isinstance(part, str) else part for part in parts)
    return pc.binary_join_element_wise(*typed, **options)


def _csv_text(csv: Csv, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    require_valid(csv)
    # Whichever delimiter a reader might guess is kept in quotes where it could mislead the guess.
    could_mislead = csv.delimiter is None and (len(schema) == 1 or not csv.header)
    if csv.header and len(schema):
        names = (_quoted(_csv_spelling(pa.array([name]), csv), name, csv, True) for name in schema.names)
        yield _csv_lines(csv, list(names))
    for batch in batches:
        columns = [
            _quoted(
                _csv_spelling(values, csv), name, csv, could_mislead, csv.quote_all and _is_text(values.type)
            )
            for name, values in zip(schema.names, batch.columns, strict=True)
        ]
        if columns and batch.num_rows:
            yield _csv_lines(csv, _without_empty_rows(columns, schema, csv))


def _without_empty_rows(columns: list[pa.Array], schema: pa.Schema, csv: Csv) -> list[pa.Array]:
    """Readers pass over a row of only delimiters, so a row of nulls gets one `""` to keep it.

    That goes in a column that is not text if there is one, since there it reads back as null.
    """
    if csv.nulls[0] or csv.keep_empty_rows or not all(column.null_count for column in columns):
        return columns
    marked = next((index for index, kind in enumerate(schema.types) if not _is_text(kind)), 0)
    is_empty = reduce(pc.and_, map(pc.is_null, columns))
    return [*columns[:marked], pc.if_else(is_empty, csv.quote * 2, columns[marked]), *columns[marked + 1 :]]


def _without_formulas(text: pa.Array) -> pa.Array:
    """A spreadsheet takes a cell that begins with an apostrophe as text."""
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, _joined("'", text, ""), text)


def _is_text(kind: pa.DataType) -> bool:
    return not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


def _csv_spelling(values: pa.Array, csv: Csv) -> pa.Array:
    kind = values.type
    if csv.date_format and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        distinct = values.dictionary_encode()
        moments = distinct.dictionary
        if pa.types.is_timestamp(kind):
            moments = moments.cast(pa.timestamp("us", kind.tz), safe=False)
        spelled = [moment.strftime(csv.date_format) for moment in python_values(moments)]
        return pa.array(spelled, pa.string()).take(distinct.indices)
    if csv.dotnet and pa.types.is_boolean(kind):
        return pc.if_else(values, "True", "False")
    if csv.dotnet and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        text = values.cast(pa.timestamp("us", getattr(kind, "tz", None)), safe=False).cast(pa.string())
        text = pc.replace_substring_regex(
            pc.replace_substring(text, "Z", "+0000"), r"([+-]\d\d)(\d\d)$", r" \1:\2"
        )
        return pc.binary_replace_slice(text, _END_OF_MICROSECONDS, _END_OF_MICROSECONDS, "0")
    if csv.decimal == "," and (pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        return pc.replace_substring(as_text(values), ".", ",")
    is_for_excel = codecs.lookup(csv.encoding).name == "utf-8-sig"
    if _is_text(kind) and (is_for_excel if csv.guard_formulas is None else csv.guard_formulas):
        return _without_formulas(as_text(values))
    return as_text(values)


def _csv_lines(csv: Csv, columns: list[pa.Array]) -> bytes:
    options = pc.JoinOptions(null_handling="replace", null_replacement=csv.nulls[0])
    ended = _joined(columns[-1], csv.newline or "\r\n", "", options=options)
    return text_bytes(_joined(*columns[:-1], ended, csv.delimiter or ",", options=options))


def _quoted(text: pa.Array, column: str, csv: Csv, could_mislead: bool, always: bool = False) -> pa.Array:
    escape = "" if csv.escape in (None, csv.quote) else str(csv.escape)
    marks = set((csv.delimiter or ",") + (csv.newline or "") + "\r\n" + csv.quote + escape)
    if not csv.quote:
        return _escaped(text, column, csv, "".join(sorted(marks)), escape)
    marks |= {*DELIMITERS, "\ufeff"} if could_mislead else set()
    present = "".join(mark for mark in sorted(marks) if holds_any(text, mark))
    needed = pc.or_(
        pc.is_in(text, pa.array(csv.nulls, pa.string())), pc.equal(pc.ascii_trim(text, " \t"), _EMPTY)
    )
    if present and not always:
        needed = pc.or_(needed, pc.match_substring_regex(text, _any_of(present)))
    if not always and not needed.true_count:
        return text
    inner = text
    for mark in (escape, csv.quote):
        if mark and mark in present:
            inner = pc.replace_substring(inner, mark, (escape or csv.quote) + mark)
    quoted = _joined(csv.quote, inner, csv.quote, "")
    return quoted if always else pc.if_else(needed, quoted, text)


def _escaped(text: pa.Array, column: str, csv: Csv, marks: str, escape: str) -> pa.Array:
    if escape:
        firsts = (csv.delimiter or ",")[0] + (csv.newline or "")[:1] + "\r\n" + escape
        return pc.replace_substring_regex(text, _any_of(firsts), escape.replace("\\", "\\\\") + "\\0")
    for mark in (csv.delimiter or ",", *([csv.newline] if csv.newline else "\r\n")):
        if holds_any(text, marks) and pc.match_substring(text, mark).true_count:
            raise Fail(
                f"A value of the column '{column}' holds {mark!r}, which would split it, and the format has "
                "no quote or escape. Give it one, or choose another delimiter.",
                "UnwritableValue",
            )
    return text


def _any_of(characters: str) -> str:
    return "[" + "".join(f"\\x{{{ord(character):x}}}" for character in characters) + "]"


def write_documents(json: Json, records: Iterable[Record], out: IO[bytes]) -> None:
    """Write records as they are, each with its own keys and nesting."""
    try:
        _write_json(json, map(ENCODER.encode_lines, groups_of(records)), out)
    except UnicodeEncodeError as error:
        raise Fail(f"The text {error.object[:60]!a} is not valid Unicode.", "InvalidEncoding") from None


def _write_json(json: Json, lines: Iterable[bytes], out: IO[bytes]) -> None:
    if json.records:
        raise Fail("Json(records=...) is for reading. Remove it from the sink.", "InvalidDataset")
    _write_text(lines if json.lines else _as_array(lines), json.encoding, out)


def _as_array(pieces: Iterable[bytes]) -> Iterator[bytes]:
    separator = b"[\n"
    for lines in filter(None, pieces):
        yield separator + lines[:-1].replace(b"\n", b",\n")
        separator = b",\n"
    yield b"[]\n" if separator == b"[\n" else b"\n]\n"


def _json_lines(batch: pa.RecordBatch) -> bytes:
    if not (batch.num_rows and batch.num_columns):
        return b"{}\n" * int(batch.num_rows)
    parts: list[str | pa.Array] = []
    for field, values in zip(batch.schema, batch.columns, strict=True):
        key = ENCODER.encode(field.name).decode()
        parts += [
            f"{',' if parts else '{'}{key}:",
            values if is_nested(field) else _json_values(plain(values)),
        ]
    return text_bytes(_joined(*parts, "}\n", "", null_handling="replace", null_replacement="null"))


def _json_values(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return as_text(values)
    if pa.types.is_string(kind) and not holds_any(values, _JSON_ESCAPED):
        return _joined('"', values, '"', "")
    if kind == pa.float32():  # Widened directly, 0.1 would become 0.10000000149011612.
        values = as_text(values).cast(pa.float64())
    items = python_values(values)
    # JSON has no NaN or infinity, and null would say that there was no value.
    if pa.types.is_floating(kind) and pc.is_finite(values).false_count:
        items = [_NOT_FINITE.get(str(item), item) for item in items]
    return pa.array(ENCODER.encode_lines(items).split(b"\n")[:-1], pa.binary()).view(pa.string())


def _write_parquet(
    parquet: Parquet, schema: pa.Schema, batches: Iterable[pa.RecordBatch], out: IO[bytes]
) -> None:
    from pyarrow.parquet import ParquetWriter

    if parquet.codec not in _CODECS:
        raise Fail(
            f"A Parquet codec is one of {', '.join(_CODECS)}, not {parquet.codec!r}.", "InvalidDataset"
        )
    # Spark and Synapse cannot read a column of the null type.
    schema = pa.schema(
        field.with_type(pa.string()) if pa.types.is_null(field.type) else field for field in schema
    )
    with ParquetWriter(out, schema, compression=parquet.codec) as writer, ThreadPoolExecutor(1) as pool:
        writing: Future[None] | None = None
        for group in _row_groups(batches):
            if writing:
                writing.result()
            writing = pool.submit(writer.write_table, group.cast(schema))
        if writing:
            writing.result()


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)
