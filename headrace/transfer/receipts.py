"""Remembers which files a move has copied, from before it begins on them until they are deleted.

A receipt belongs to no run, since any later move may be the one that finds those files.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import batched
from time import time_ns
from typing import Literal
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from headrace.core import clock
from headrace.core.current_step import services
from headrace.core.entries import Entry as Row
from headrace.core.ids import digest
from headrace.core.outages import shielded
from headrace.core.stored import Record, encode
from headrace.core.versions import refuse_newer
from headrace.stores.files.base import Entry, FileStore

FORMAT = 1
_PARTITION = "moves"
_KEPT_SECONDS = 30 * 86_400
"""As long as a database's ledger keeps the row that says whether a load was committed."""
_FILES_IN_A_ROW = 10_000


class Receipt(Record):
    format: int
    time: float
    step: str
    """The key of the step that wrote it."""
    group: str
    key: str
    """The key that the copy was made under."""
    sink: str
    """As `Values` packs it."""
    place: str
    """A hash of the sink's address."""
    status: Literal["copying", "copied", "unfinished"]
    """With no step at work on its files, `copying` means that the outcome has yet to be found out."""
    files: dict[str, str]
    """By `file_id`, each with the name of any file that shows in the sink only once it is copied."""
    copies: dict[str, str] = {}  # noqa: RUF012 - msgspec gives each record its own.
    """By `file_id`, what follows the sink's path in that of each file's own copy, if it has one."""
    before: str = ""
    """A hash of the load's `before`."""

    def __post_init__(self) -> None:
        refuse_newer("A move's receipt", self.format, FORMAT)


def file_id(store: FileStore, file: Entry) -> str:
    """The same for one version of one file, through whichever connection it is reached."""
    return digest(store.address(file.path), file.version.strip('"'))[:24]


def _decode(row: Row) -> Receipt:
    return msgspec.json.decode(row.body, type=Receipt)


@shielded
def find(files: Iterable[str], step: str = "") -> dict[str, Receipt]:
    """The receipts that name any of the files or are that step's, oldest first. It clears out old ones."""
    wanted, oldest = set(files), clock.seconds() - _KEPT_SECONDS
    stored = {row.key: _decode(row) for row in services().state().scan(_PARTITION)}
    if old := [key for key, receipt in stored.items() if receipt.time < oldest]:
        services().state().delete(_PARTITION, old)
    # A large copy has several rows, marked one by one. If any says "copied", the whole copy was.
    copied = {_copy_of(key) for key, receipt in stored.items() if receipt.status == "copied"}
    return {
        key: replace(receipt, status="copied") if _copy_of(key) in copied else receipt
        for key, receipt in stored.items()
        if receipt.time >= oldest and (receipt.step == step or not wanted.isdisjoint(receipt.files))
    }


def _copy_of(key: str) -> str:
    return key.partition(":")[0]


def in_rows(receipt: Receipt) -> dict[str, Receipt]:
    """A new receipt, cut into pieces that fit in the store, by their keys."""
    name = f"{time_ns():020}-{uuid4().hex[:8]}"
    shares = batched(receipt.files.items(), _FILES_IN_A_ROW, strict=False)
    return {f"{name}:{number}": _for_files(receipt, dict(share)) for number, share in enumerate(shares)}


def _for_files(receipt: Receipt, files: dict[str, str]) -> Receipt:
    return replace(
        receipt, files=files, copies={id: receipt.copies[id] for id in files.keys() & receipt.copies}
    )


@shielded
def write(receipts: Mapping[str, Receipt]) -> None:
    services().state().put(_PARTITION, [Row(key, encode(receipt)) for key, receipt in receipts.items()])


@shielded
def change(key: str, edit: Callable[[Receipt], Receipt]) -> None:
    """Edit a receipt, again if another step changed it meanwhile. One left with no files is deleted."""
    while row := services().state().get(_PARTITION, key):
        if not (edited := edit(_decode(row))).files:
            services().state().delete(_PARTITION, [key])
        elif services().state().replace(_PARTITION, row._replace(body=encode(edited))):
            return


def forget(keys: Iterable[str], files: set[str]) -> None:
    """Take the files out of those receipts, so that one that arrives again just as it was is a new one."""

    def without(receipt: Receipt) -> Receipt:
        return _for_files(receipt, {id: proof for id, proof in receipt.files.items() if id not in files})

    for key in keys:
        change(key, without)
