"""A step's effects, as its record stores them."""

from collections.abc import Iterable

import msgspec

from headrace.core.effects import Effect
from headrace.engine.values.packing import Values

_decode = msgspec.json.Decoder(list[Effect]).decode


def pack_effects(values: Values, effects: Iterable[Effect]) -> str:
    return values.pack_text(msgspec.json.encode(list(effects)).decode())


def unpack_effects(values: Values, stored: str) -> list[Effect]:
    return _decode(values.unpack_text(stored))
