"""What the `web` activity gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.core.codec import DOCUMENT


@dataclass(frozen=True)
class WebResponse:
    status: int
    headers: Mapping[str, str]
    """Names match in any letter case. `Set-Cookie` is in `cookies` instead."""
    body: Any
    """JSON as Python values, other text as a string, anything else as bytes, and None for no body."""
    cookies: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class SecretResponse(WebResponse):
    """An answer that is a token or a Key Vault secret, whose body the run's record does not show."""

    body: Any = field(repr=False, metadata=DOCUMENT)
