"""ADF's file datasets, with an activity's choice of files, as `Files`."""

import re
from dataclasses import replace

from headrace.adf import connectors
from headrace.adf.binding import Dataset
from headrace.adf.connections import StorageConnection, is_replaced
from headrace.adf.formats import compression_of, format_of, is_legacy
from headrace.adf.options import InvalidDefinition, Options, Unsupported
from headrace.adf.services import LinkedService
from headrace.datasets import Files
from headrace.stores.files.base import join

_ZERO_OR_ONE = "^~"


class Location:
    """Where a dataset says that its files are."""

    def __init__(self, dataset: Dataset) -> None:
        self.is_legacy = is_legacy(dataset)
        self.options = options = dataset.options if self.is_legacy else dataset.options.section("location")
        row = connectors.of_location(options.text("type"))
        if options.text("type") and not (row and row.resolver) and not is_replaced(dataset.service):
            advice = (
                f"The setting '{dataset.service.setting_name()}' can name a folder or an account instead."
            )
            raise Unsupported(f"The dataset '{dataset.name}' is at a {options.text('type')}, which", advice)
        options.refuse("tableRootLocation")
        self.connection = StorageConnection(dataset.service)
        self.container = options.text("container") or options.text("fileSystem") or options.text("bucketName")
        self.folder = _unless_blank(options.text("folderPath")).replace("\\", "/").strip("/")
        self.file = _unless_blank(options.text("fileName")) or options.text("fileFilter")

    def path(self, *parts: str) -> str:
        return join(Files.escape(self.container.strip("/")), *parts)


def _unless_blank(name: str) -> str:
    """The designer refuses an empty value for a dataset's parameter, so people type a space."""
    return name if name.strip() else ""


def _wildcard(pattern: str) -> str:
    """In ADF `?` may match nothing, and two stars are no more than one."""
    marks = {"?": _ZERO_OR_ONE, "*": "*", "^": "^^"}
    return re.sub(r"(\^[*?^])|\*+|[?^]", lambda found: found[1] or marks[found[0][0]], pattern)


def source_files(dataset: Dataset, side: Options, *, recursive: bool = True, stars: bool = True) -> Files:
    """`side` holds `storeSettings`, or in a legacy activity the same keys directly.

    `stars` reads a `*` in the dataset's own file name as a wildcard, as ADF does when it reads.
    """
    location = Location(dataset)
    store = side.section("storeSettings") or side
    if store.flag("enablePartitionDiscovery") and _is_other_root(store, location):
        store.refuse("partitionRootPath", advice="Partitions are read from the dataset's own folder down.")
    recursive = store.flag("recursive", side.flag("recursive", recursive))
    literal = _wildcard if location.is_legacy else Files.escape
    folder = _wildcard(store.text("wildcardFolderPath")).strip("/") or literal(location.folder)
    name = _wildcard(store.text("wildcardFileName") or store.text("fileFilter"))
    times = (
        store if store.has("modifiedDatetimeStart") or store.has("modifiedDatetimeEnd") else location.options
    )
    archive = side.section("formatSettings").section("compressionProperties")
    files = Files(
        location.path(folder),
        connection=location.connection,
        compression=compression_of(dataset),
        recursive=recursive,
        modified_after=times.moment("modifiedDatetimeStart"),
        modified_before=times.moment("modifiedDatetimeEnd"),
        allow_empty=True,
        partitioned=store.flag("enablePartitionDiscovery"),
        keep_archive_name=archive.flag("preserveZipFileNameAsFolder", True),
    )
    if store.has("fileListPath"):
        return replace(files, listed_in=store.text("fileListPath"), modified_after=None, modified_before=None)
    if store.has("prefix"):
        return replace(files, path=location.path(Files.escape(store.text("prefix")) + "**"), recursive=None)
    if not name and store.has("wildcardFolderPath"):
        name = literal(location.file) or "*"
    if not name and (location.is_legacy or stars) and "*" in location.file:
        name = _wildcard(location.file)
    if name:
        return replace(files, path=location.path(folder, "**" if recursive else "", name), recursive=None)
    if location.file:
        return replace(
            files, path=location.path(folder, literal(location.file)), is_file=True, recursive=None
        )
    return files


def _is_other_root(store: Options, location: Location) -> bool:
    root = store.text("partitionRootPath").strip("/")
    return root not in (location.folder, join(location.container, location.folder))


def rows_in_files(dataset: Dataset, side: Options) -> Files:
    return replace(source_files(dataset, side), format=format_of(dataset, side))


def sink_files(dataset: Dataset, side: Options) -> Files:
    location = Location(dataset)
    (side.section("storeSettings") or side).refuse("metadata")
    if not side.flag("blobWriterOverwriteFiles", True):
        raise Unsupported(f"Turning '{side.name_of('blobWriterOverwriteFiles')}' off")
    return Files(
        location.path(Files.escape(location.folder), Files.escape(location.file)),
        format_of(dataset, side, writing=True),
        location.connection,
        compression=compression_of(dataset),
        is_file=bool(location.file),
    )


def log_folder(settings: Options, *below: str) -> Files:
    """The folder that `linkedServiceName` and `path` name."""
    if not isinstance(service := settings.get("linkedServiceName"), LinkedService):
        raise InvalidDefinition(f"'{settings.name_of('linkedServiceName')}' is missing.")
    path = Files.escape(join(settings.text("path").strip("/"), *below))
    return Files(path, connection=StorageConnection(service), compression="none", is_file=False)
