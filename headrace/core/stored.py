"""The base of everything that is stored as JSON with a fixed shape."""

import msgspec


class Record(msgspec.Struct, omit_defaults=True, kw_only=True):
    """Defaults are left out when stored, and unknown fields ignored when read, so fields can be added."""


encode = msgspec.json.Encoder().encode
