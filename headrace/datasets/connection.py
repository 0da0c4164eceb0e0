"""How a dataset names its connection, and what that name stands for inside an activity."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential


@dataclass(frozen=True)
class Resolved:
    """A connection with its secrets filled in. It never leaves the activity."""

    name: str
    """What errors call it."""
    value: str = field(repr=False)
    """A connection string, a SQLAlchemy URL, a service URL (with or without a SAS) or a `file:` folder."""
    credential: "TokenCredential | None" = field(default=None, repr=False)
    """The Microsoft Entra identity to sign in as, when `value` carries no secret of its own."""

    @property
    def scheme(self) -> str:
        """The URL scheme of `value`, in lower case; empty for a connection string."""
        found = re.match(r"[A-Za-z][\w+.-]*(?=:)", self.value)
        return found[0].lower() if found else ""


class Resolvable(Protocol):
    """A connection that is more than one setting. Make it a module-level dataclass that holds no secret."""

    def resolve(self) -> Resolved: ...


type Connection = str | Resolvable
"""The name of an app setting, or an object that finds its own value inside the activity."""
