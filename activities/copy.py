"""The `copy` activity."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from headrace import stores
from headrace.core.errors import Fail, StepFailed
from headrace.core.options import Retry
from headrace.datasets import Files, Sink, Source
from headrace.engine.authoring.activity import built_in_activity
from headrace.engine.loops import for_each
from headrace.engine.runtime import running
from headrace.engine.runtime.continuations import continue_with
from headrace.stores.base import Load, Mode
from headrace.stores.files.base import Changed, Entry
from headrace.stores.files.effects import select_to_read
from headrace.transfer import moves, run
from headrace.transfer.job import BadRowPolicy, Columns, Copied, Job, Layout, Part, total
from headrace.transfer.plan import plan

_PARTS_AT_ONCE = 8


@built_in_activity()
def copy(
    source: Source,
    sink: Sink,
    *,
    columns: Columns | None = None,
    add_columns: Mapping[str, object] | None = None,
    types: Mapping[str, str] | None = None,
    unroll: str | None = None,
    bad_rows: BadRowPolicy = "fail",
    mode: Mode = "append",
    keys: Sequence[str] = (),
    before: str | None = None,
    create: bool = False,
    layout: Layout = "keep",
    move: bool = False,
    max_rows_per_file: int | None = None,
    extension: str | None = None,
) -> Copied:
    """Copy files, or rows from any `source` to any `sink`, and give the counts. It is safe to repeat.

    Args:
        columns: The columns to take, as a list, or as a mapping from each to its new name. A
            source is a name, a position from 0, a path such as `$.a.b`, or `*` for all of them.
        add_columns: New columns, each a constant, `Files.PATH` or `Files.NAME`.
        types: Types for columns, by their new names: `int`, `decimal(10,2)`, `date(%d/%m/%Y)`...
        unroll: The path of an array inside each record, to make a row of each of its elements.
        bad_rows: Where to write the rows that cannot be copied, instead of failing at the first.
        mode: Whether a table's rows are added to, replaced, or updated where `keys` match.
        before: A SQL statement to run first, in the same transaction.
        create: Create the table if it is missing.
        layout: Keep subfolders, flatten them, flatten under generated names, or merge into one file.
        move: Delete each source file once it has been copied.
        max_rows_per_file: Split the rows over numbered files.
        extension: For files written into a folder, such as `.txt`.

    Raises:
        StepFailed: Most often SourceNotFound, TableNotFound, ColumnMismatch, TypeConversionFailure or BadRow.

    Example:
        await copy(Files("inbox/*.csv"), Sql(table="orders"), mode="upsert", keys=["id"], create=True)
    """
    started = time.perf_counter()
    job = Job(
        source,
        sink,
        Load(mode, (keys,) if isinstance(keys, str) else tuple(keys), before, create),
        columns,
        add_columns,
        types,
        unroll,
        bad_rows,
        layout,
        move,
        max_rows_per_file,
        extension and "." + extension.removeprefix("."),
    )
    stores.reader(source)  # Refuses what is not a dataset.
    job.check()
    with run.reading(job):
        if move and isinstance(source, Files):
            return continue_with(_move, job, source)
        if earlier := run.recorded(job):
            if isinstance(source, Files):
                with suppress(Fail):  # It may be gone by now.
                    select_to_read(source)
            return earlier.taking(time.perf_counter() - started)
        if not isinstance(source, Files):
            return run.copy_from_reader(job).taking(time.perf_counter() - started)
        parts, skipped = plan(job, source)
    if len(parts) > 1:
        return continue_with(_copy_in_parts, job, source, parts, skipped)
    copied = run.copy_part(job, source, parts[0])
    return replace(copied, files_skipped=skipped).taking(time.perf_counter() - started)


async def _move(job: Job, source: Files) -> Copied:
    # Starting over after some files were deleted would load the rows of the others again.
    if not isinstance(job.sink, Files):
        running.forbid_starting_over()
    # The list is a step of its own, so that a repeat or a rerun deletes just the files that were
    # copied, and does not copy again those that are left.
    return await _copy_in_parts(
        job, source, *await list_files.options(retries=running.inner_retries())(job, source)
    )


async def _copy_in_parts(job: Job, source: Files, parts: list[Part], skipped: int) -> Copied:
    started = running.now().timestamp()
    copy_one = partial(_copy_and_delete, job, source, running.inner_retries())
    if len(parts) == 1:
        results = [await copy_one(parts[0])]
    else:
        try:
            results = await for_each(parts, copy_one, _PARTS_AT_ONCE, name="parts")
        except StepFailed as failed:
            raise (failed.failures[0] if failed.failures else failed) from None
    return total([*results, Copied(files_skipped=skipped)]).taking(running.now().timestamp() - started)


async def _copy_and_delete(job: Job, source: Files, retries: Retry, part: Part) -> Copied:
    # A stored result may lack the last value, and the next step's id depends on its arguments.
    copied, files, *has_receipts = await copy_part.options(retries=retries)(job, source, part)
    if files:
        await delete_copied.options(retries=retries)(source, files, *has_receipts)
    return copied


@built_in_activity()
def list_files(job: Job, source: Files) -> tuple[list[Part], int]:
    """The first step of a move."""
    with run.reading(job):
        return plan(job, source)


@built_in_activity()
def copy_part(job: Job, source: Files, part: Part) -> tuple[Copied, list[Entry], bool]:
    """One share of a large copy or of a move. Also gives the arguments for `delete_copied`."""
    if job.move:
        return moves.move_part(job, source, part)
    listed = len(part.tasks)
    try:
        copied = run.copy_part(job, source, part)
    except Changed:
        part = run.refreshed(source, part)
        copied = run.copy_part(job, source, part)
    return replace(copied, files_skipped=listed - len(part.tasks)), [], False


@built_in_activity()
def delete_copied(source: Files, files: list[Entry], has_receipts: bool = False) -> None:
    """The last step of a move."""
    moves.delete_copied(source, files, has_receipts)
