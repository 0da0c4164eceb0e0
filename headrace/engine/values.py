"""How a value travels between steps: in the message, by reference, or sealed.

A stored value is text. Its first character tells which: `@` and a blob's name and size, `!` and
ciphertext, or else the value's own JSON.
"""

import hashlib
import json
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import islice
from typing import Any

from headrace.engine import codec
from headrace.engine.outages import shielded
from headrace.engine.sealing import seal, unseal
from headrace.errors import Fail
from headrace.redaction import MASK, SHORTEST_SECRET, has_credential, known_secrets, redact
from headrace.state import state

LARGEST_INLINE = 16_000
LARGEST = 200_000_000
_MOST_SECRETS_IN_A_VALUE = 200
_MOST_FOLLOWED = 5000  # Past this, hiding every value is cheaper than searching it.
_CACHED_CHARACTERS = 32_000_000
_MOST_REMEMBERED = 50_000


class Values:
    """Stores and loads the values of one run, and follows the secrets among them.

    Once a secret has passed through here, any later value that contains it is sealed as well.
    """

    def __init__(self, group: str) -> None:
        self.group = group
        self.secrets: set[str] = set()
        self.largest_inline = LARGEST_INLINE
        self.replaying = False
        """While true, a blob is written only the first time that this process comes to it."""

    def pack(self, value: Any, *, hide: bool = False) -> str:
        encoder = codec.Encoder()
        return self.pack_text(encoder.text(value), hide=hide, sealed=encoder.has_hidden_field)

    def pack_text(self, text: str, *, hide: bool = False, sealed: bool = False) -> str:
        """`hide` keeps the whole value from the run record; `sealed` only from being stored as plain text."""
        if len(text) > LARGEST:
            raise Fail(
                f"A value of {len(text) // 10**6} MB is too large to pass between steps (the limit is "
                f"{LARGEST // 10**6} MB). Write it to a file and pass the path, or return Rows.",
                "ValueTooLarge",
            )
        hide = hide or len(self.secrets) > _MOST_FOLLOWED
        found = [] if len(self.secrets) > _MOST_FOLLOWED else self.secrets_in(text)
        if hide or sealed or found or has_credential(text):
            text = "!" + seal(json.dumps([hide, found, text]), self.group)
        return text if len(text) <= self.largest_inline else self._by_reference(text)

    def secrets_in(self, encoded: str) -> list[str]:
        """Those that this run has met, and those that this process has read, which others may not know."""
        candidates = self.secrets.union(known_secrets())
        return sorted(secret for secret in candidates if _as_encoded(secret) in encoded) if candidates else []

    def _by_reference(self, text: str) -> str:
        content = text.encode()
        name = hashlib.sha256(content).hexdigest()[:40]
        _blobs.write(blob_prefix(self.group) + name, content, is_replay=self.replaying)
        return f"@{name}:{len(content)}"

    def unpack(self, stored: str) -> Any:
        return codec.decode(self.unpack_text(stored))

    def unpack_text(self, stored: str) -> str:
        return self._open(stored)[1]

    def _open(self, stored: str) -> tuple[bool, str]:
        if stored[0] == "@":
            stored = _blobs.read(blob_prefix(self.group) + stored[1:].partition(":")[0])
        if stored[0] != "!":
            return False, stored
        hidden, secrets, text = json.loads(unseal(stored[1:], self.group))
        self.secrets.update(secrets)
        return hidden, text

    def keep_secret(self, value: Any) -> None:
        """Treat the texts in `value` as secrets from now on."""
        texts = _texts(codec.decode(codec.encode(value), _CONTENT_ONLY))
        self.secrets.update(islice(texts, _MOST_SECRETS_IN_A_VALUE))

    def show(self, stored: str, *, largest: int = LARGEST) -> Any:
        """The value as plain JSON for a run record, with every secret masked."""
        if stored[0] == "@" and (size := int(stored.partition(":")[2])) > largest:
            return {"omitted": "This value is too large to show here.", "bytes": size}
        hidden, text = self._open(stored)
        return MASK if hidden else self._masked(codec.as_plain_json(text))

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._masked(key): self._masked(content) for key, content in value.items()}
        if isinstance(value, list):
            return [self._masked(content) for content in value]
        return self.redact(value) if isinstance(value, str) else value

    def redact(self, text: str) -> str:
        return redact(text, self.secrets)


_of_step: ContextVar[Values] = ContextVar("headrace_step_values")


@contextmanager
def used_by_step(values: Values) -> Iterator[None]:
    """Offer the running step's values, with the secrets that its arguments brought, to `step_values`."""
    token = _of_step.set(values)
    try:
        yield
    finally:
        _of_step.reset(token)


def step_values(group: str) -> Values:
    """For code inside a step that stores values by itself, so that it knows the step's secrets."""
    return _of_step.get(None) or Values(group)


@lru_cache(maxsize=2 * _MOST_FOLLOWED)
def _as_encoded(secret: str) -> str:
    return json.dumps(secret)[1:-1]


def blob_prefix(group: str) -> str:
    return f"values/{group}/"


_CONTENT_ONLY: codec.Readers = {
    **dict.fromkeys(codec.READERS, lambda content: None),
    **dict.fromkeys(("tuple", "set", "frozenset", "dict"), lambda content: content),
    **dict.fromkeys(("dataclass", "named", "model", "own"), lambda content: content[1]),
}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= SHORTEST_SECRET:
        yield value
    elif isinstance(value, dict | list):
        for content in value.values() if isinstance(value, dict) else value:
            yield from _texts(content)


class _BlobCache:
    """Blobs are named by their content and never change, and every replay asks for them again."""

    def __init__(self) -> None:
        self._texts: OrderedDict[str, str] = OrderedDict()
        self._size = 0
        self._written: set[str] = set()
        self._lock = threading.Lock()

    @shielded
    def write(self, name: str, content: bytes, *, is_replay: bool) -> None:
        # The process that took the turn first may have known other secrets, and so stored another text.
        if is_replay and name in self._written:
            return
        state().add_blob(name, zlib.compress(content, 1))
        if len(self._written) >= _MOST_REMEMBERED:
            self._written.clear()
        self._written.add(name)

    @shielded
    def read(self, name: str) -> str:
        with self._lock:
            if name in self._texts:
                self._texts.move_to_end(name)
                return self._texts[name]
        content = state().get_blob(name)
        if content is None:
            raise Fail(
                f"The stored value {name} is gone; its run was purged. Start a new run.", "ValueMissing"
            )
        text = zlib.decompress(content).decode()
        with self._lock:
            if name not in self._texts:
                self._texts[name] = text
                self._size += len(text)
            while self._size > _CACHED_CHARACTERS:
                self._size -= len(self._texts.popitem(last=False)[1])
        return text


_blobs = _BlobCache()
