"""A file or a REST resource at a URL."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from headrace.datasets.base import Source
from headrace.datasets.formats import Compression, Format
from headrace.http.paging import Paging
from headrace.http.request import Request


@dataclass(frozen=True)
class Http(Request, Source):
    """A source for `copy` and `lookup`, whose `compression` is as for `Files`.

    `url`, `method`, `path`, `query`, `headers`, `body`, `auth`, `timeout` and `verify_tls` are as for `web`.

    Example:
        Http(Setting("SHOP_URL"), Json(records="data"), path="orders", pages=PageNumber("page"))
    """

    format: Format | None = None
    """None goes by the file's name and then by the answer's content type."""
    _: KW_ONLY
    compression: Compression | None = None
    pages: Paging | Literal["auto"] | None = "auto"
    """By default a `Link` header or an OData next link is followed. None reads one answer."""
