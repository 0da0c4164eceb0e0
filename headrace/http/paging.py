"""How a REST source is split into pages.

Where a value is read from an answer, give its path in the body, such as `meta.next`, or `header:NAME`.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Literal

type Place = Literal["query", "header", "body", "path"]
"""Where a parameter goes. With "path" it replaces `{parameter}` in the URL."""


@dataclass(frozen=True, kw_only=True)
class _Paging:
    until: Mapping[str, object] | None = None
    """End with the page that has one of these values: `{"has_more": False}`. None is absent or empty."""
    take: int | None = None
    """Read only this many pages."""
    interval: float = 0
    """Seconds between requests."""


@dataclass(frozen=True)
class NextLink(_Paging):
    """Paging in which each answer holds the next one's address at `source`: a body path, or `header:NAME`.

    Example:
        Http(Setting("SHOP_URL"), Json(records="data"), pages=NextLink("links.next"))
    """

    source: str = "header:Link"


@dataclass(frozen=True)
class Cursor(_Paging):
    """Paging in which each answer holds a token at `source`, which the next request sends as `parameter`.

    `source` is a path in the body, or `header:NAME`. `place` is where the parameter goes.

    Example:
        Http(Setting("SHOP_URL"), Json(records="data"), pages=Cursor("meta.next", "cursor"))
    """

    source: str
    parameter: str
    _: KW_ONLY
    place: Literal["query", "header", "body"] = "query"


@dataclass(frozen=True)
class Offset(_Paging):
    """Paging in which `parameter` counts rows from `start`, or goes up by `step`, until a page is empty.

    `place` is where the parameter goes.

    Example:
        Http(Setting("SHOP_URL"), Json(records="data"), pages=Offset("skip"))
    """

    parameter: str = "offset"
    _: KW_ONLY
    start: int = 0
    step: int | None = None
    place: Place = "query"


@dataclass(frozen=True)
class PageNumber(_Paging):
    """Paging in which `parameter` counts pages from `start`, until one is empty. It goes in `place`.

    Example:
        Http(Setting("SHOP_URL"), Json(records="data"), pages=PageNumber("page", take=10))
    """

    parameter: str = "page"
    _: KW_ONLY
    start: int = 1
    place: Place = "query"


type Paging = NextLink | Cursor | Offset | PageNumber
