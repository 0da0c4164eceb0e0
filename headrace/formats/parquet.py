"""Parquet. It is read a few megabytes at a time, however large its row groups are."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, get_args, get_type_hints

import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from headrace.core.errors import Fail
from headrace.datasets import Parquet
from headrace.formats.base import BUFFER_SIZE, FormatHandler, seekable
from headrace.rows.names import require_distinct
from headrace.rows.records import NESTED, is_nested
from headrace.rows.source import Chunk, rows_from
from headrace.rows.text import simplest_layout

_ROW_GROUP_BYTES = 16 << 20
_CODECS = get_args(get_type_hints(Parquet)["codec"])
_BATCH_BYTES = 2 << 20
_MOST_BATCH_ROWS = 1 << 15


class ParquetHandler(FormatHandler[Parquet]):
    def chunks(self) -> Generator[Chunk]:
        with seekable(self.open) as stream:
            try:
                file = ParquetFile(stream, buffer_size=BUFFER_SIZE // 4, pre_buffer=False)
                require_distinct(file.schema_arrow.names, self.name)
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                row_size = max(
                    (group.total_byte_size // (group.num_rows or 1) for group in groups), default=0
                )
                size = max(1, min(_MOST_BATCH_ROWS, _BATCH_BYTES // (row_size or 1)))
                count = 0
                for batch in file.iter_batches(size, use_threads=False) if file.metadata.num_rows else ():
                    yield Chunk(_normalised(batch), rows_from(self.name, count))
                    count += batch.num_rows
                if not count:
                    empty = [pa.nulls(0, kind) for kind in file.schema_arrow.types]
                    yield Chunk(
                        _normalised(pa.record_batch(empty, file.schema_arrow)), rows_from(self.name, 0)
                    )
            except (pa.ArrowException, OSError) as error:
                if getattr(error, "errno", None):
                    raise
                raise Fail(
                    f"{self.name} is damaged or is not Parquet ({str(error).strip().rstrip('.')}).",
                    "InvalidParquet",
                ) from None

    @classmethod
    def write(
        cls, format: Parquet, schema: pa.Schema, batches: Iterable[pa.RecordBatch], out: IO[bytes]
    ) -> None:
        if format.codec not in _CODECS:
            raise Fail(
                f"A Parquet codec is one of {', '.join(_CODECS)}, not {format.codec!r}.", "InvalidDataset"
            )
        # Spark and Synapse cannot read a column of the null type.
        schema = pa.schema(
            field.with_type(pa.string()) if pa.types.is_null(field.type) else field for field in schema
        )
        with ParquetWriter(out, schema, compression=format.codec) as writer, ThreadPoolExecutor(1) as pool:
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


def _normalised(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Files that hold the same values then have the same schema, whichever program wrote them."""
    arrays = [simplest_layout(column) for column in batch.columns]
    fields = [
        pa.field(field.name, array.type, metadata=NESTED if is_nested(field) else None)
        for field, array in zip(batch.schema, arrays, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))
