"""The definitions that were saved through ADF's management API.

They are a log in the state store. A write inserts the next number, so of two writers one has to look
again, and one query for the numbers after the last it has seen brings any instance up to date.
"""

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple
from uuid import uuid4

import msgspec

from headrace.adf.masking import secure_parameters
from headrace.core.errors import Fail
from headrace.core.stored import Record, encode
from headrace.core.versions import refuse_newer
from headrace.engine.values.sealing import seal, unseal
from headrace.state import Entry, has_state, state

FORMAT = 1
PARTITION = "definitions"
_CURRENT = {"status": "current"}
_LARGEST_INLINE = 100_000


class Key(NamedTuple):
    factory: str
    collection: str
    """As in the API's paths, such as `datasets`. It is empty for the factory itself, as is `name`."""
    name: str

    @property
    def folded(self) -> "Key":
        return Key(*(part.casefold() for part in self))


@dataclass(frozen=True)
class Saved:
    """A definition, or the note that it was deleted."""

    key: Key
    body: Mapping[str, Any] | None = field(repr=False)
    """The resource without its name and id; None once it is deleted."""
    listed: str = ""
    """A pipeline's name in the whole app."""
    etag: str = field(default_factory=lambda: str(uuid4()))
    number: int = 0
    problem: str | None = None
    """Why its body cannot be opened."""

    @cached_property
    def secure_parameters(self) -> set[str]:
        return secure_parameters((self.body or {}).get("properties"))


class _Line(Record):
    format: int
    key: Key
    etag: str
    listed: str
    sealed_for: str
    content: str | None
    """Sealed whole, as a secret may be anywhere. Empty when it is in a blob, and None when deleted."""


type Definitions = Mapping[Key, Saved]
"""By folded key."""


class SavedLog:
    def __init__(self) -> None:
        self.known: Definitions = {}
        """As last read. It is replaced and never changed, so it can be kept and compared by identity."""
        self._last = 0
        self._sealed_for = str(uuid4())
        self._lock = threading.Lock()

    def current(self) -> Definitions:
        """Read what has been written since the last call."""
        if not has_state():  # `headrace check` leaves a project as it finds it.
            return self.known
        while True:
            entries = state().scan(PARTITION, _entry_key(self._last + 1), where=_CURRENT)
            found = [self._opened(entry) for entry in entries]
            with self._lock:
                if new := [saved for saved in found if saved.number > self._last]:
                    self.known = {**self.known, **{saved.key.folded: saved for saved in new}}
                    self._last = new[-1].number
                # A blob goes when its definition is replaced, which may have happened during the scan.
                if not any(saved.problem for saved in new):
                    return self.known

    def write(self, change: Callable[[Definitions], Saved | None]) -> Definitions:
        """Store what `change` makes of the current definitions. It is asked again if they have changed."""
        while True:
            self.current()
            with self._lock:
                before, number = self.known, self._last + 1
            if (saved := change(before)) is None:
                return before
            if self._insert(saved := replace(saved, number=number)):
                if old := before.get(saved.key.folded):
                    # Its entry stays, empty, so that no writer who is behind can take the number again.
                    state().put(PARTITION, [Entry(_entry_key(old.number), b"")])
                    state().delete_blobs(_blob_name(old.etag))
                return {**before, saved.key.folded: saved}

    def _insert(self, saved: Saved) -> bool:
        sealed_for = self._sealed_for
        content = None if saved.body is None else seal(json.dumps(saved.body), sealed_for)
        if content and len(content) > _LARGEST_INLINE:
            state().add_blob(_blob_name(saved.etag), content.encode())
            content = ""
        line = _Line(
            format=FORMAT,
            key=saved.key,
            etag=saved.etag,
            listed=saved.listed,
            sealed_for=sealed_for,
            content=content,
        )
        entry = Entry(_entry_key(saved.number), encode(line), _CURRENT)
        if state().insert(PARTITION, entry):
            return True
        # The storage client repeats a request whose answer was lost, and then meets its own entry.
        if (winner := state().get(PARTITION, entry.key)) and winner.body == entry.body:
            return True
        state().delete_blobs(_blob_name(saved.etag))
        return False

    def _opened(self, entry: Entry) -> Saved:
        refuse_newer("A saved definition", json.loads(entry.body)["format"], FORMAT)
        line = msgspec.json.decode(entry.body, type=_Line)
        saved = Saved(line.key, None, line.listed, line.etag, int(entry.key))
        self._sealed_for = line.sealed_for  # Each new one costs every instance a read of the key.
        if line.content is None:
            return saved
        sealed = line.content or (state().get_blob(_blob_name(line.etag)) or b"").decode()
        if not sealed:
            return replace(saved, body={}, problem="Its content is gone from storage. Save it again.")
        try:
            return replace(saved, body=json.loads(unseal(sealed, line.sealed_for)))
        except Fail as failure:
            if failure.code != "WrongSealingKey":
                raise
            return replace(saved, body={}, problem=failure.message)


def _entry_key(number: int) -> str:
    return f"{number:012d}"


def _blob_name(etag: str) -> str:
    return f"{PARTITION}/{etag}"
