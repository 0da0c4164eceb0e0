"""The `lookup` activity."""

from contextlib import closing
from itertools import islice

from headrace import stores
from headrace.core.errors import Fail
from headrace.datasets import Source
from headrace.engine.authoring.activity import built_in_activity
from headrace.engine.values.rows import Rows


@built_in_activity()
def lookup(dataset: Source, *, limit: int | None = None) -> Rows:
    """Read the rows of `dataset` into the pipeline: all of them, however many, or the first `limit`.

    Raises:
        StepFailed: Most often SourceNotFound, TableNotFound or SqlError.

    Example:
        emails = [row["email"] for row in await lookup(Sql(table="people"))]
    """
    if limit is not None and (type(limit) is not int or limit < 0):
        raise Fail(f"limit is a whole number, 0 or more, not {limit!r}.", "InvalidOption")
    reader = stores.reader(dataset)
    stores.note_read(dataset)
    with closing(reader.records()) as records:
        return Rows.collect(islice(records, limit))
