"""Works out, from each page of a REST source, how to ask for the next."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

import msgspec
from requests.utils import parse_header_links

from headrace.core.errors import Fail
from headrace.datasets import Http
from headrace.formats.paths import follow, parse_path
from headrace.http.client import Response
from headrace.http.paging import Cursor, NextLink, Offset, PageNumber
from headrace.http.request import Request
from headrace.rows.json_values import loads

MOST_PAGES = 100_000
MOST_EMPTY_PAGES = 1000

_ODATA_LINKS = ("@odata.nextLink", "odata.nextLink", "nextLink")
_SIGN_OF_MORE = re.compile(
    r"(@?odata\.)?next_?(page|cursor|token|link|records|url)\w*|continuation_?token|has_?more", re.IGNORECASE
)


def link_to_next(headers: Mapping[str, str]) -> str | None:
    links = parse_header_links(headers.get("link", ""))
    return next((link["url"] for link in links if "next" in link.get("rel", "").lower().split()), None)


class Page:
    def __init__(self, response: Response) -> None:
        self.response = response
        self.rows = 0
        self.ends = ""
        """Its first and last rows, which tell one page from another."""

    @cached_property
    def envelope(self) -> dict[str, msgspec.Raw]:
        """The members of a JSON object, unparsed, since one of them holds all the rows."""
        try:
            content = self.response.content.removeprefix(b"\xef\xbb\xbf")
            return msgspec.json.decode(content, type=dict[str, msgspec.Raw])
        except (ValueError, RecursionError):
            return {}

    def value(self, source: str) -> Any:
        """What is at a path in the body or in `header:NAME`; None when that is absent or empty."""
        kind, _, name = source.partition(":")
        if kind.lower() == "header":
            headers = self.response.headers
            found = link_to_next(headers) if name.strip().lower() == "link" else headers.get(name.strip())
        else:
            first, *rest = (source,) if source in self.envelope else parse_path(source) or ("",)
            if first in self.envelope:
                found = follow(loads(bytes(self.envelope[first])), tuple(rest))
            else:
                found = None if self.envelope else follow(self.response.parsed(), parse_path(source))
        return None if found in ("", [], {}) else found


class Pager:
    """`request` and `link` say what to fetch, and `turn` moves them on."""

    def __init__(self, source: Http, name: str) -> None:
        self._source = source
        self._name = name
        if not (
            source.pages in ("auto", None)
            or isinstance(source.pages, NextLink | Cursor | Offset | PageNumber)
        ):
            raise Fail(
                f"`pages` is NextLink(), Cursor(...), Offset(), PageNumber() or None, not {source.pages!r}.",
                "InvalidDataset",
            )
        self.paging = None if isinstance(source.pages, str) else source.pages
        self.request: Request = source
        self.link: str | None = None
        self.number = 1
        self._position = 0
        self._empty_pages = 0
        self._last_ends = ""
        self._seen: set[bytes] = set()
        if isinstance(self.paging, Offset | PageNumber):
            self._position = self.paging.start
            self._send(self.paging, self._position)

    def turn(self, page: Page) -> bool:
        """Whether there is a page after this one."""
        if self._is_told_to_stop(page) or not self._move_on(page):
            return False
        self.number += 1
        self._empty_pages = 0 if page.rows else self._empty_pages + 1
        if self.number > MOST_PAGES or self._empty_pages >= MOST_EMPTY_PAGES:
            raise self._endless(f"has not ended after {self.number - 1:,} pages")
        return True

    def _is_told_to_stop(self, page: Page) -> bool:
        if self.paging is None:
            return False
        if self.paging.take is not None and self.number >= self.paging.take:
            return True
        # As text, since a header's "false" and a body's false are one thing.
        conditions = (self.paging.until or {}).items()
        return any(str(page.value(source)).lower() == str(value).lower() for source, value in conditions)

    def _move_on(self, page: Page) -> bool:
        paging = self.paging
        if isinstance(paging, Offset | PageNumber):
            return self._count_on(paging, page)
        sources = (paging.source,) if paging else ("header:Link", *_ODATA_LINKS)
        pointer = next((found for source in sources if (found := page.value(source)) is not None), None)
        if pointer is None or pointer is False:
            if self.number == 1:
                self._refuse_to_miss_pages(page)
            return False
        if isinstance(paging, Cursor):
            self._send(paging, pointer)
        elif isinstance(pointer, str):
            self.link = pointer = page.response.resolve(pointer)
        else:
            raise Fail(
                f"The next link of {self._name} is not an address. For a token or a page number, use Cursor.",
                "BadPaging",
            )
        digest = hashlib.blake2s(repr(pointer).encode(), digest_size=16).digest()
        if digest in self._seen:
            if not page.rows:  # A change feed repeats its last token until something changes.
                return False
            raise self._endless(f"leads back to an earlier page after page {self.number}")
        self._seen.add(digest)
        return True

    def _count_on(self, paging: Offset | PageNumber, page: Page) -> bool:
        if not page.rows:
            return False
        step = paging.step if isinstance(paging, Offset) else 1
        is_whole_answer = page.envelope and not getattr(self._source.format, "records", None)
        if is_whole_answer and not (step and (paging.until or paging.take)):
            raise Fail(
                f"The rows of {self._name} cannot be counted, since each page is one object with the keys"
                f' {", ".join(list(page.envelope)[:20])}. Name the one that holds them: Json(records="...").',
                "BadPaging",
            )
        if page.ends == self._last_ends:
            raise self._endless(f"gave the same page again for {paging.parameter}={self._position}")
        self._last_ends = page.ends
        self._position += step or page.rows
        self._send(paging, self._position)
        return True

    def _send(self, paging: Cursor | Offset | PageNumber, value: Any) -> None:
        source, name = self._source, paging.parameter
        match paging.place:
            case "query":
                self.request = replace(source, query={**(source.query or {}), name: value})
            case "header":
                self.request = replace(source, headers={**(source.headers or {}), name: value})
            case "body":
                self.request = replace(source, body=_with_member(source.body, name.split("."), value))
            case "path":
                self.request = _with_placeholder(source, name, value)
            case _:
                raise Fail(f"`place` is query, header, body or path, not {paging.place!r}.", "InvalidDataset")

    def _refuse_to_miss_pages(self, page: Page) -> None:
        """Fail if there seem to be more pages, since reading only the first would lose rows silently."""
        if self.paging and self.paging.until:
            return
        for key in page.envelope:
            is_link = key == "next" and str(page.value(key)).startswith(("http", "/"))
            if is_link or (_SIGN_OF_MORE.fullmatch(key) and page.value(key)):
                raise Fail(
                    f"{self._name} seems to have more pages: its answer has '{key}'. Say how to follow them,"
                    f" with pages=NextLink(...) or Cursor(...), or give pages=None to read only this one.",
                    "BadPaging",
                )

    def _endless(self, problem: str) -> Fail:
        return Fail(
            f"The paging of {self._name} {problem}. Check the names in `pages`, or say where it ends with"
            " `until` or `take`.",
            "EndlessPaging",
        )


def _with_placeholder(source: Http, name: str, value: Any) -> Http:
    placeholder, text = f"{{{name}}}", quote(str(value), safe="")
    if isinstance(source.url, str) and placeholder in source.url:
        return replace(source, url=source.url.replace(placeholder, text))
    if placeholder in source.path:
        return replace(source, path=source.path.replace(placeholder, text))
    raise Fail(f'Paging with place="path" needs {placeholder} in the URL or in `path`.', "InvalidDataset")


def _with_member(body: object, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    if not isinstance(body, Mapping | None):
        raise Fail('Paging with place="body" needs the body as a dict.', "InvalidDataset")
    members = body or {}
    return {**members, keys[0]: _with_member(members.get(keys[0]), keys[1:], value)}
