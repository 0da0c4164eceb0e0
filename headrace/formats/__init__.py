"""File formats. Each loads its own library when first used."""

from dataclasses import replace
from pathlib import PurePosixPath

from headrace.core.errors import Fail
from headrace.datasets.formats import Compression, Csv, Excel, Format, Json, Parquet
from headrace.formats.base import Opener
from headrace.formats.compression import compression_of, without_suffix
from headrace.rows.source import Reader

BY_EXTENSION: dict[str, Format] = {
    **dict.fromkeys((".csv", ".txt"), Csv()),
    **dict.fromkeys((".tsv", ".tab"), Csv(delimiter="\t")),
    ".psv": Csv(delimiter="|"),
    ".json": Json(),
    **dict.fromkeys((".jsonl", ".ndjson"), Json(lines=True)),
    **dict.fromkeys((".parquet", ".pq"), Parquet()),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), Excel()),
}


def extension_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def format_of(name: str, given: Format | None, called: str | None = None) -> Format:
    """The format of a file: the one given, with what it leaves open taken from the extension."""
    implied = BY_EXTENSION.get(extension_of(name))
    if isinstance(given, Csv) and isinstance(implied, Csv) and given.delimiter is None:
        return replace(given, delimiter=implied.delimiter)
    if isinstance(given, Json) and isinstance(implied, Json) and given.lines is None:
        return replace(given, lines=implied.lines)
    if given is not None and not isinstance(given, Csv | Json | Parquet | Excel):
        raise Fail(f"A format is Csv(), Json(), Parquet() or Excel(), not {given!r}.", "InvalidDataset")
    if (found := given or implied) is None:
        raise Fail(
            f"The format of {called or name} cannot be told from its extension. "
            "Give the dataset one: Csv(), Json(), Parquet() or Excel().",
            "UnknownFormat",
        )
    return found


def implied_format(name: str, compression: Compression | None) -> Format | None:
    """The format that a file's extension stands for, once it is unpacked."""
    return BY_EXTENSION.get(extension_of(without_suffix(name, compression_of(name, compression))))


def usual_extension(format: Format) -> str:
    if isinstance(format, Json):
        return ".jsonl" if format.lines else ".json"
    return ".csv" if isinstance(format, Csv) else ".parquet"


def open_reader(
    open_stream: Opener, name: str, format: Format | None = None, compression: Compression | None = None
) -> Reader:
    """A reader of the rows in one file, which may be compressed or an archive of several."""
    from headrace.formats.multi_file import ManyFiles, SourceFile

    return ManyFiles(name, [SourceFile(name, PurePosixPath(name).name, open_stream)], format, compression)
