"""Encrypts the values that hold secrets, so that histories and run records carry none."""

import base64
import hashlib
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from headrace.core.outages import shielded
from headrace.engine.values import sealing_keys

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV


@shielded
def seal(text: str, group: str) -> str:
    # AES-SIV is deterministic, so that a replay gives a sealed value the name it was stored under.
    sealed = _cipher(sealing_keys.current(), group).encrypt(text.encode(), None)
    return base64.b64encode(sealed).decode()


@shielded
def unseal(sealed: str, group: str) -> str:
    from cryptography.exceptions import InvalidTag

    content = base64.b64decode(sealed)
    for key in sealing_keys.existing():
        with suppress(InvalidTag):
            return _cipher(key, group).decrypt(content, None).decode()
    raise sealing_keys.none_fits()


@lru_cache(maxsize=64)
def _cipher(key: bytes, group: str) -> "AESSIV":
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(hashlib.sha512(key + group.encode()).digest())
