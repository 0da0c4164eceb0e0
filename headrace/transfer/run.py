"""Makes a copy, or one part of it."""

import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import IO

from headrace import stores
from headrace.core.errors import Fail
from headrace.datasets import Files
from headrace.datasets.formats import Format
from headrace.formats.base import BUFFER_SIZE, Opener
from headrace.formats.compression import add_member, compressing, compression_of, without_suffix
from headrace.formats.known import extension_of, format_for_extension, implied_format
from headrace.formats.multi_file import MultiFileReader, SourceFile, unpacked
from headrace.rows.source import Download, Reader, Written
from headrace.stores.base import Load, Writer
from headrace.stores.files.base import Entry, FileStore, each, open_store
from headrace.stores.files.effects import note_files
from headrace.stores.files.rows import (
    FilesReader,
    FilesWriter,
    file_to_write,
    first_written,
    is_named_file,
    require_file_load,
    source_file,
)
from headrace.stores.files.selection import Selection, plain_path
from headrace.stores.files.versions import require_not_gone
from headrace.transfer.bad_rows import BadRows
from headrace.transfer.job import Copied, Job, Part, Task, total
from headrace.transfer.plan import require_bad_rows_apart, sink_format, source_compression

_SMALL_FILE = 1 << 20


def recorded(job: Job) -> Copied | None:
    """What an earlier delivery of this step committed. The source may be gone by now."""
    store = stores.sink_store(job.sink)
    writer = store.writer()
    store.note_load(job.load)
    if (written := writer.recorded()) is None:
        return None
    if written.skipped_file and isinstance(job.bad_rows, Files):
        note_files("replace", open_store(job.bad_rows.connection), [written.skipped_file])
    return _copied(written)


@contextmanager
def reading(job: Job) -> Iterator[None]:
    """Record the read of the source. If the block fails, record the intended write too, for reruns."""
    try:
        stores.note_read(job.source)
        yield
    except Exception:
        with suppress(Fail):
            stores.sink_store(job.sink).note_load(job.load)
            if isinstance(sink := job.sink, Files) and is_named_file(
                sink, store := open_store(sink.connection)
            ):
                path = first_written(sink, plain_path(sink, "A sink"), job.max_rows_per_file)
                note_files("replace", store, [path])
        raise


def copy_from_reader(job: Job) -> Copied:
    """A copy from anything but files."""
    source = stores.source_store(job.source)
    reader = source.reader()
    if not isinstance(job.sink, Files):
        return _copy_rows_once(reader, stores.writer(job.sink), job)
    require_file_load(job.load)
    if not job.needs_rows and (download := reader.download()):
        return _download(download, job, job.sink)
    return _copy_rows_once(reader, _one_file(job, job.sink, reader.stem, source.export_format), job)


def copy_part(job: Job, source: Files, part: Part, row_keys: Mapping[str, str] = {}) -> Copied:
    selection = Selection(
        open_store(source.connection), part.base, [task.file for task in part.tasks], part.is_one_file
    )
    if not isinstance(job.sink, Files):
        return _copy_rows_once(FilesReader(source, selection, row_keys), stores.writer(job.sink), job)
    if not part.tasks:
        return Copied()
    if not part.is_merged:
        return _FileByFile(job, source, job.sink, selection, part).copy()
    if not part.as_rows:
        return _join_bytes(job, source, job.sink, selection)
    first = selection.files[0]
    inner = next(iter(_names_inside(selection, first, source)), first.path)
    writer = _one_file(job, job.sink, Reader.stem, sink_format(source, job.sink, inner))
    return _copy_rows_once(FilesReader(source, selection), writer, job)


def refreshed(source: Files, part: Part) -> Part:
    """The part with its files as they are now, and without those that have gone."""
    store = open_store(source.connection)
    files = each(lambda task: store.file(task.file.path), part.tasks, store.threads)
    tasks = []
    for file, task in zip(files, part.tasks, strict=True):
        require_not_gone(source, store, task.file.path, file)
        if (
            file
            and task.targets
            and file != task.file
            and source_compression(source, file, part.as_rows) == "zip"
        ):
            raise Fail(
                f"{file.path} changed after its contents were listed. Start a new run.", "SourceChanged"
            )
        if file:
            tasks.append(Task(file, task.targets))
    return replace(part, tasks=tasks)


def _names_inside(selection: Selection, file: Entry, source: Files) -> list[str]:
    return [
        inner.relative
        for inner in unpacked(source_file(selection, file), source_compression(source, file, True))
    ]


def _one_file(job: Job, sink: Files, stem: str, usual: Format) -> Writer:
    """A writer to the sink if it names a file, or else to a new file in the usual format inside it."""
    extension = (sink.format or usual).usual_extension if job.extension is None else job.extension
    store = open_store(sink.connection)
    path = file_to_write(sink, store, stem, extension)
    require_bad_rows_apart(job, store, [path])
    note_files("replace", store, [first_written(sink, path, job.max_rows_per_file)])
    if path.endswith(extension) and not format_for_extension(extension):
        sink = replace(sink, format=sink.format or usual)
    return FilesWriter(sink, path=path, max_rows=job.max_rows_per_file)


def _copy_rows_once(reader: Reader, writer: Writer, job: Job) -> Copied:
    with BadRows(job.bad_rows) as bad_rows:
        return _copied(_copy_rows(reader, writer, job, bad_rows))


def _copy_rows(reader: Reader, writer: Writer, job: Job, bad_rows: BadRows) -> Written:
    from headrace.rows.stream import RowStream
    from headrace.transfer.columns import reshaped

    with closing(RowStream.of(reader, bad_rows)) as rows:
        load = job.load
        if isinstance(reader, FilesReader) and not (reader.is_schemaless or rows.schema.names):
            # With no files to copy, the sink is not emptied. An explicit `before` still runs.
            if not load.before:
                return rows.written(0)
            load = Load(before=load.before)
        return writer.write(reshaped(rows, job), load)


def _copied(written: Written) -> Copied:
    return Copied(
        data_read=written.data_read,
        data_written=written.data,
        files_read=written.files_read,
        files_written=written.files,
        rows_read=written.rows_read,
        rows_copied=written.rows,
        rows_skipped=written.rows_skipped,
        bad_row_files=(written.skipped_file,) if written.skipped_file else (),
        missing_columns=written.missing_columns,
    )


def _write_bytes(sources: Iterator[Opener], store: FileStore, sink: Files, path: str) -> tuple[int, int]:
    """Write the sources one after another. Gives the bytes taken from them and the bytes stored."""
    compression = compression_of("", sink.compression)
    taken = 0
    with store.create(path) as file:
        with compressing(file, without_suffix(PurePosixPath(path).name, compression), compression) as out:
            for open_stream in sources:
                with open_stream() as stream:
                    while data := stream.read(BUFFER_SIZE):
                        out.write(data)
                        taken += len(data)
        return taken, file.tell()


def _download(download: Download, job: Job, sink: Files) -> Copied:
    store, name = open_store(sink.connection), PurePosixPath(download.name)
    path = file_to_write(
        sink, store, name.stem or Reader.stem, name.suffix if job.extension is None else job.extension
    )
    note_files("replace", store, [path])
    taken, stored = _write_bytes(iter([download.open]), store, sink, path)
    return Copied(data_read=taken, data_written=stored, files_read=1, files_written=1)


def _join_bytes(job: Job, source: Files, sink: Files, selection: Selection) -> Copied:
    """Several files as one: the members of a zip archive, or else end to end."""
    store = open_store(sink.connection)
    inners = (
        inner
        for file in selection.files
        for inner in unpacked(
            source_file(selection, file), source_compression(source, file, False), source.keep_archive_name
        )
    )
    is_archive = sink.compression == "zip" and job.layout != "merge"
    first = without_suffix(selection.files[0].path, compression_of("", source.compression))
    path = file_to_write(
        sink, store, Reader.stem, extension_of(first) if job.extension is None else job.extension
    )
    note_files("replace", store, [path])
    if is_archive:
        with store.create(path) as file:
            _write_archive(inners, file)
            stored = file.tell()
    else:
        _, stored = _write_bytes((inner.open for inner in inners), store, sink, path)
    size = sum(file.size for file in selection.files)
    return Copied(data_read=size, data_written=stored, files_read=len(selection.files), files_written=1)


def _write_archive(files: Iterator[SourceFile], out: IO[bytes]) -> None:
    with zipfile.ZipFile(out, "w") as archive:
        for file in files:
            if file.relative in archive.NameToInfo:
                raise Fail(f"Two files would be {file.relative} in the archive. Rename one.", "NameCollision")
            with file.open() as stream, add_member(archive, file.relative) as member:
                shutil.copyfileobj(stream, member, BUFFER_SIZE)


class _FileByFile:
    def __init__(self, job: Job, source: Files, sink: Files, selection: Selection, part: Part) -> None:
        self._job = job
        self._source = source
        self._sink = sink
        self._selection = selection
        self._part = part
        self._store = open_store(sink.connection)

    def copy(self) -> Copied:
        targets = (target for task in self._part.tasks for target in task.targets)
        most = self._job.max_rows_per_file
        note_files("replace", self._store, (first_written(self._sink, target, most) for target in targets))
        small = [task for task in self._part.tasks if task.file.size <= _SMALL_FILE]
        large = [task for task in self._part.tasks if task.file.size > _SMALL_FILE]
        threads = max(self._store.threads, self._selection.store.threads)
        with BadRows(self._job.bad_rows, self._part.number) as bad_rows:
            bad_rows.is_held = True
            copy_one = partial(self._copy_one, bad_rows)
            # Each large file has threads and buffers of its own, so few run at once.
            copied = total(
                each(copy_one, small, threads) + each(copy_one, large, 1 if self._part.as_rows else 3)
            )
            bad_rows.is_held = False
            bad_rows.save()
        return replace(
            copied, rows_skipped=bad_rows.count, bad_row_files=(bad_rows.path,) if bad_rows.path else ()
        )

    def _copy_one(self, bad_rows: BadRows, task: Task) -> Copied:
        file, as_rows = task.file, self._part.as_rows
        compression = source_compression(self._source, file, as_rows)
        if not as_rows and compression == compression_of("", self._sink.compression) == "none":
            self._store.copy_from(self._selection.store, file, task.targets[0])
            return Copied(data_read=file.size, data_written=file.size, files_read=1, files_written=1)
        results = []
        inners = unpacked(source_file(self._selection, file), compression, self._source.keep_archive_name)
        for inner, target in zip(inners, task.targets, strict=False):
            if as_rows:
                results.append(self._rows_to(target, inner, bad_rows))
            else:
                _, stored = _write_bytes(iter([inner.open]), self._store, self._sink, target)
                results.append(Copied(data_written=stored, files_written=1))
        return replace(total(results), data_read=file.size, files_read=1)

    def _rows_to(self, target: str, file: SourceFile, bad_rows: BadRows) -> Copied:
        sink = self._sink
        if not implied_format(target, sink.compression):
            sink = replace(sink, format=sink_format(self._source, sink, file.relative))
        reader = MultiFileReader(file.name, [file], self._source.format, "none", self._source.partitioned)
        writer = FilesWriter(sink, path=target, max_rows=self._job.max_rows_per_file)
        return _copied(_copy_rows(reader, writer, self._job, bad_rows))
