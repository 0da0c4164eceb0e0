"""Tells whether rows that were moved into a sink are still there, and whether a copy would take them out."""

import re
from contextlib import closing

from headrace import stores
from headrace.core.errors import Fail, Transient
from headrace.datasets import Files, Sink, Sql
from headrace.stores.effects import table_effect
from headrace.stores.files.base import open_store
from headrace.stores.files.rows import is_named_file
from headrace.transfer.job import Job


def empties_sink(job: Job) -> bool:
    """For a copy that puts all of its files into one sink."""
    sink, before = job.sink, job.load.before
    if isinstance(sink, Files):
        return is_named_file(sink, open_store(sink.connection))
    if isinstance(sink, Sql) and before and not re.search(r"\b(where|join|using|top)\b", before, re.I):
        from headrace.stores.sql.effects import SqlEffects

        if table_effect("remove", sink) in SqlEffects(sink.connection).of_script(before):
            return True
    return job.load.mode == "replace"


def is_empty_table(sink: Sink) -> bool:
    if isinstance(sink, Files):
        return False
    try:
        with closing(stores.reader(sink).records()) as records:
            return next(records, None) is None
    except Transient:
        raise
    except Fail as failure:  # A right to write need not be a right to read.
        return failure.code == "TableNotFound"
