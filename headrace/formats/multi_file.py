"""Reads any number of files as one set of rows."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from posixpath import dirname, join
from typing import Any
from urllib.parse import unquote

from headrace.core.errors import Fail
from headrace.datasets.formats import Compression, Format
from headrace.formats.base import FormatHandler, Opener
from headrace.formats.compression import compression_of, decompressed, open_archive, without_suffix
from headrace.formats.known import format_of, handler_of, implied_format
from headrace.rows.names import listed, match_names
from headrace.rows.source import Chunk, Reader, Record


@dataclass(frozen=True)
class SourceFile:
    name: str
    """The whole path, for errors."""
    relative: str
    open: Opener
    stored_as: str = ""
    """`relative` as it was before a suffix such as .gz was taken off."""


def unpacked(
    file: SourceFile, compression: Compression, keep_archive_name: bool = False
) -> Iterator[SourceFile]:
    """What is inside the file, under the names that it has once unpacked."""
    if compression != "zip":
        opener = partial(decompressed, file.open, file.name, compression)
        yield SourceFile(
            file.name, without_suffix(file.relative, compression), opener, file.stored_as or file.relative
        )
        return
    folder = file.relative if keep_archive_name else dirname(file.relative)
    with open_archive(file.open, file.name) as members:
        for member, open_member in members.items():
            yield SourceFile(f"{member} in {file.name}", join(folder, member), open_member)


def open_reader(
    open_stream: Opener, name: str, format: Format | None = None, compression: Compression | None = None
) -> Reader:
    """A reader of the rows in one file, which may be compressed or an archive of several."""
    return MultiFileReader(
        name, [SourceFile(name, PurePosixPath(name).name, open_stream)], format, compression
    )


class MultiFileReader(Reader):
    """Files with a header or a schema must agree on their columns. JSON records need not."""

    def __init__(
        self,
        name: str,
        files: Sequence[SourceFile],
        format: Format | None,
        compression: Compression | None,
        partitioned: bool = False,
    ) -> None:
        self.name = name
        self._files = files
        self._format = format
        self._compression = compression
        self._partitioned = partitioned

    def _each_file(self) -> Iterator[tuple[SourceFile, FormatHandler[Any]]]:
        for packed in self._files:
            for file in unpacked(packed, compression_of(packed.name, self._compression)):
                format = format_of(file.relative, self._format, file.name)
                yield file, handler_of(format)(file.open, file.name, format)

    def _formats(self) -> Iterator[Format | None]:
        """None for an archive, whose contents are not known until it is opened."""
        return (self._format or implied_format(file.relative, self._compression) for file in self._files)

    @property
    def is_schemaless(self) -> bool:
        return bool(self._files) and all(format and format.is_schemaless for format in self._formats())

    def records(self) -> Generator[Record]:
        first: tuple[str, list[str]] | None = None
        for file, reader in self._each_file():
            partitions = self._partitions(file)
            rename: dict[str, str] | None = None
            with closing(reader.records()) as records:
                for record in records:
                    if rename is None and not reader.format.is_schemaless:
                        first = first or (file.name, list(record))
                        rename = _same_columns(*first, file.name, list(record))
                    if rename:
                        record = {name: record[own] for name, own in rename.items()}
                    yield partitions | record if partitions else record

    def chunks(self) -> Generator[Chunk]:
        from headrace.rows.records import settle

        # Parsing releases the GIL, so the next chunk is read while the sink takes this one.
        with closing(_read_ahead(self._aligned_chunks())) as chunks:
            is_typed = self._files and all(format and format.has_column_types for format in self._formats())
            yield from _of_one_type(chunks) if is_typed else settle(chunks)

    def _aligned_chunks(self) -> Generator[Chunk]:
        import pyarrow as pa

        first: tuple[str, list[str]] | None = None
        for file, reader in self._each_file():
            with closing(reader.raw_chunks()) as chunks:
                for chunk in chunks:
                    batch = chunk.batch
                    for key, value in self._partitions(file).items():
                        if key not in batch.schema.names:
                            batch = batch.append_column(
                                key, pa.repeat(pa.scalar(value, pa.string()), len(batch))
                            )
                    if not reader.format.is_schemaless:
                        first = first or (file.name, batch.schema.names)
                        if rename := _same_columns(*first, file.name, batch.schema.names):
                            fields = [batch.field(own).with_name(name) for name, own in rename.items()]
                            columns = [batch[own] for own in rename.values()]
                            batch = pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))
                    yield replace(chunk, batch=batch, file=file.stored_as or file.relative)

    def _partitions(self, file: SourceFile) -> dict[str, str | None]:
        if not self._partitioned:
            return {}
        pairs = (folder.split("=", 1) for folder in file.relative.split("/")[:-1] if "=" in folder)
        return {
            key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs
        }


def _same_columns(first: str, expected: list[str], file: str, names: list[str]) -> dict[str, str]:
    """This file's name for each of the first file's columns; empty when they need no change."""
    if names == expected:
        return {}
    matched = match_names(expected, names)
    missing = [name for name in expected if name not in matched]
    extra = [name for name in names if name not in matched.values()]
    if missing or extra:
        differences = [
            f"{verb} {listed(some)}" for verb, some in (("lacks", missing), ("adds", extra)) if some
        ]
        raise Fail(
            f"{file} does not have the columns of {first}: it {' and '.join(differences)}. "
            "Read the files one at a time, or narrow the pattern.",
            "ColumnMismatch",
        )
    return {name: matched[name] for name in expected}


def _of_one_type(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Bring the columns of later files to the types of the first, where every value survives that."""
    import pyarrow as pa

    from headrace.rows.convert import convert

    schema: pa.Schema | None = None
    for chunk in chunks:
        if schema is None:
            schema = chunk.batch.schema
        if chunk.batch.schema != schema:
            arrays = []
            for column, own, field in zip(chunk.batch.columns, chunk.batch.schema, schema, strict=True):
                array, problems = convert(column, own, field)
                if array.type != field.type or problems:
                    index = min(problems, default=0)
                    raise Fail(
                        f"{chunk.where(index)}, column '{field.name}': this file has {own.type} where the "
                        f"first has {field.type}. {problems.get(index, '')} Read the files one at a time.",
                        "ColumnMismatch",
                    )
                arrays.append(array)
            chunk = replace(chunk, batch=pa.RecordBatch.from_arrays(arrays, schema=schema))
        yield chunk
    if schema is None:
        yield Chunk(pa.record_batch({}), str)


def _read_ahead[T](items: Generator[T]) -> Generator[T]:
    with closing(items), ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
