"""Ids that are derived from words, and so are the same on replay and in every process."""

import hashlib
from uuid import UUID


def digest(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(errors="replace"), digest_size=16).hexdigest()


def derived_id(*parts: str) -> str:
    """The one UUID that these words stand for, such as a run's id from a trigger's name and a slot."""
    return str(UUID(digest(*parts), version=4))
