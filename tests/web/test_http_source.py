import gzip
import io
import os
import zipfile
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
import pyarrow.parquet
import pytest

from headrace import Csv, Fail, Http, Json, Setting, Transient
from headrace.engine.functions.services import running_as
from headrace.http.auth import Bearer
from headrace.http.paging import Cursor, NextLink, Offset, PageNumber
from headrace.stores import reader
from headrace.stores.http import pager
from tests.support.receiver import Reply

pytestmark = pytest.mark.usefixtures("step")
ROWS = [{"id": number} for number in range(7)]
ITEMS = Json(records="items")


def rows(source):
    return list(reader(source).records())


def query(sent):
    return dict(parse_qsl(urlsplit(sent.path).query))


def three_from(start):
    """Three rows, and where the next three begin."""
    start = int(start or 0)
    return ROWS[start : start + 3], start + 3 if start + 3 < len(ROWS) else None


def zipped(name, content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return packed.getvalue()


def parquet():
    pyarrow.parquet.write_table(pa.table({"id": ["007"]}), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("path", "content", "headers"),
    [
        ("/a.csv?v=1", b"id\r\n007\r\n", {}),
        ("/export", b"id\n007\n", {"Content-Type": "text/csv; charset=utf-8"}),
        ("/export", gzip.compress(b"id\n007\n"), {"Content-Type": "text/csv", "Content-Encoding": "gzip"}),
        ("/a.csv.gz", gzip.compress(b"id\n007\n"), {}),
        ("/a.csv.gz", gzip.compress(b"id\n007\n"), {"Content-Encoding": "gzip"}),
        ("/a.zip", zipped("a.csv", b"id\n007\n"), {}),
        ("/a.parquet", parquet(), {}),
        ("/api", b'[{"id": "007"}]', {"Content-Type": "application/json"}),
        ("/api", b'\xef\xbb\xbf{"id": "007"}', {"Content-Type": "application/vnd.api+json"}),
        ("/api", b'{"id": "007"}\n', {"Content-Type": "application/x-ndjson"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_format_goes_by_name_or_content_type(receiver, path, content, headers):
    receiver.answer = lambda _: Reply(200, content, headers)
    source = reader(Http(receiver.url + path))
    assert list(source.records()) == [{"id": "007"}]
    assert [row for batch in source.batches() for row in batch.to_pylist()] == [{"id": "007"}]
    assert source.data_read > 0
    assert len(receiver.requests) == 2


def test_a_byte_copy_gets_the_file_and_a_harmless_name(receiver):
    receiver.answer = lambda _: Reply(200, b"\x00\xff" * 100_000)
    file = reader(Http(f"{receiver.url}/x/..%2F..%5Cmy%20data.bin?v=1")).download()
    with file.open() as stream:
        assert (file.name, stream.read()) == ("my data.bin", b"\x00\xff" * 100_000)
    assert reader(Http(receiver.url, Csv())).download() is None


def test_a_byte_copy_refuses_to_save_one_page_of_many(receiver):
    receiver.answer = lambda _: Reply(200, ROWS, {"Link": '</2>; rel="next"'})
    with pytest.raises(Fail, match="only the first"), reader(Http(receiver.url)).download().open():
        pass
    assert rows(Http(receiver.url, pages=None)) == ROWS


def test_exists_and_no_content(receiver):
    receiver.answer = lambda sent: Reply(int(sent.path[1:]))
    assert [reader(Http(f"{receiver.url}/{status}")).exists() for status in (200, 404)] == [True, False]
    with pytest.raises(Fail, match="401"):
        reader(Http(f"{receiver.url}/401")).exists()
    assert rows(Http(f"{receiver.url}/204", ITEMS)) == []


@pytest.mark.parametrize(
    ("format", "reply", "words"),
    [
        (Csv(), Reply(200, b"\n<!DOCTYPE html><title>Sign in</title>"), "a web page"),
        (Csv(), Reply(200), "200 with nothing"),
        (None, Reply(200, b"a,b"), "cannot be told"),
        (Json(), Reply(200, b'{"a": }'), "not valid JSON"),
        (ITEMS, Reply(200, {"error": "throttled"}), "nothing at the path 'items'"),
        (ITEMS, Reply(200, {"items": ROWS, "next_cursor": "abc"}), "more pages.*'next_cursor'"),
        (ITEMS, Reply(200, {"items": ROWS, "next": "/2"}), "more pages.*'next'"),
        (ITEMS, Reply(200, {"items": ROWS, "has_more": True}), "more pages.*'has_more'"),
    ],
)
def test_what_would_be_misread_is_refused_without_showing_the_key(receiver, format, reply, words):
    receiver.answer = lambda _: reply
    os.environ["FEED"] = f"{receiver.url}/hidden?key=hidden"
    with pytest.raises(Fail, match=words) as raised:
        rows(Http(Setting("FEED"), format))
    assert "hidden" not in raised.value.message


def by_link_header(sent):
    items, after = three_from(query(sent).get("at"))
    return Reply(200, items, {"Link": '</>; rel="first"' + (f', <?at={after}>; rel="next"' if after else "")})


def by_odata(sent):
    items, after = three_from(query(sent).get("at"))
    return Reply(200, {"items": items} | ({"@odata.nextLink": f"/?at={after}"} if after else {}))


def by_body_link(sent):
    items, after = three_from(query(sent).get("at"))
    return Reply(200, {"items": items, "links": {"next": f"?at={after}" if after else ""}})


def by_header_token(sent):
    items, after = three_from(sent.headers["x-ms-continuation"])
    return Reply(200, items, {"x-ms-continuation": after} if after else {})


def by_body_token(sent):
    items, after = three_from(sent.json["variables"].get("after"))
    assert sent.json["variables"]["size"] == 3
    assert sent.headers["Idempotency-Key"] is None
    return Reply(200, {"items": items, "info": {"end": after or "last", "more": bool(after)}})


def by_offset(sent):
    return Reply(200, {"items": three_from(query(sent)["skip"])[0]})


def by_page_in_path(sent):
    return Reply(200, three_from(3 * (int(sent.path.rpartition("/")[2]) - 1))[0])


@pytest.mark.parametrize(
    ("server", "options", "requests"),
    [
        (by_link_header, {}, 3),
        (by_link_header, {"pages": NextLink()}, 3),
        (by_odata, {"format": ITEMS}, 3),
        (by_odata, {"format": ITEMS, "pages": NextLink("@odata.nextLink")}, 3),
        (by_odata, {"format": ITEMS, "pages": NextLink("$.['@odata.nextLink']")}, 3),
        (by_body_link, {"format": ITEMS, "pages": NextLink("links.next")}, 3),
        (
            by_header_token,
            {"pages": Cursor("header:X-MS-Continuation", "x-ms-continuation", place="header")},
            3,
        ),
        (
            by_body_token,
            {
                "format": ITEMS,
                "method": "POST",
                "body": {"variables": {"size": 3}},
                "pages": Cursor("info.end", "variables.after", place="body", until={"info.more": False}),
            },
            3,
        ),
        (by_offset, {"format": ITEMS, "path": "a?skip=99", "pages": Offset("skip")}, 4),
        (by_offset, {"format": ITEMS, "pages": Offset("skip", step=3)}, 4),
        (by_page_in_path, {"path": "pages/{page}", "pages": PageNumber(place="path")}, 4),
    ],
)
def test_every_page_is_read_once(receiver, server, options, requests):
    receiver.answer = server
    assert rows(Http(receiver.url, **options)) == ROWS
    assert len(receiver.requests) == requests


def test_take_and_whole_pages_as_rows(receiver):
    receiver.answer = by_offset
    assert rows(Http(receiver.url, ITEMS, pages=Offset("skip", take=2))) == ROWS[:6]
    whole = rows(Http(receiver.url, pages=Offset("skip", step=3, until={"items": None})))
    assert [len(page["items"]) for page in whole] == [3, 3, 1, 0]


def test_csv_pages(receiver):
    receiver.answer = lambda sent: Reply(
        200, {"1": b"id\n01\n", "2": b"id\n02\n"}.get(query(sent)["page"], b"id\n")
    )
    assert rows(Http(receiver.url, Csv(), pages=PageNumber())) == [{"id": "01"}, {"id": "02"}]


def test_a_column_that_first_appears_on_a_later_page_is_kept(receiver):
    pages = {"1": b'[{"id": 1}]', "2": b'[{"id": 2, "sum": 12345678901234567.891}]', "3": b"[]"}
    receiver.answer = lambda sent: Reply(200, pages[query(sent)["page"]])
    [batch] = reader(Http(receiver.url, Json(), pages=PageNumber())).batches()
    assert batch.to_pydict() == {"id": [1, 2], "sum": [None, Decimal("12345678901234567.891")]}


def test_a_next_link_to_another_origin_gets_no_credentials(receiver, other):
    receiver.answer = lambda _: Reply(200, {"items": ROWS[:1], "nextLink": other.url})
    other.answer = lambda _: Reply(200, {"items": ROWS[1:]})
    assert rows(Http(receiver.url, ITEMS, auth=Bearer("t0ken!"), headers={"X-Key": "1"})) == ROWS
    assert (other.requests[0].headers["Authorization"], other.requests[0].headers["X-Key"]) == (None, None)


@pytest.mark.parametrize(
    ("format", "pages", "body", "words"),
    [
        (ITEMS, NextLink("to"), lambda n: {"items": [{"n": n}], "to": f"/{n % 2}"}, "leads back"),
        (ITEMS, Cursor("to", "c"), lambda n: {"items": ROWS, "to": "same"}, "leads back"),
        (ITEMS, Cursor("to", "c"), lambda n: {"items": [], "to": n}, "not ended after 4 pages"),
        (ITEMS, Offset("ofset"), lambda n: {"items": ROWS, "at": n}, "same page again for ofset=7"),
        (ITEMS, PageNumber(), lambda n: {"items": [{"n": n}]}, "not ended after 6 pages"),
        (None, Offset(), lambda n: {"items": ROWS}, "keys items. Name the one"),
        (ITEMS, NextLink("next_link"), lambda n: {"items": ROWS, "nextLink": "/2"}, "more pages"),
        (ITEMS, NextLink("to"), lambda n: {"items": ROWS, "to": 2}, "use Cursor"),
        (ITEMS, "next", lambda n: {}, "`pages` is NextLink"),
        (ITEMS, PageNumber(place="path"), lambda n: {}, "needs {page} in the URL"),
    ],
)
def test_paging_that_is_wrong_or_endless_is_refused(receiver, monkeypatch, format, pages, body, words):
    monkeypatch.setattr(pager, "MOST_PAGES", 6)
    monkeypatch.setattr(pager, "MOST_EMPTY_PAGES", 4)
    receiver.answer = lambda _: Reply(200, body(len(receiver.requests)))
    with pytest.raises(Fail, match=words):
        rows(Http(receiver.url, format, pages=pages))


def test_a_change_feed_ends_when_its_token_stands_still(receiver):
    receiver.answer = lambda sent: Reply(200, {"items": [] if query(sent) else ROWS, "to": "now"})
    assert rows(Http(receiver.url, ITEMS, pages=Cursor("to", "since"))) == ROWS


def test_a_throttled_page_is_asked_for_again_without_starting_over(receiver, monkeypatch):
    pauses = []
    monkeypatch.setattr("headrace.core.stop.Stop.sleep", lambda _, seconds: pauses.append(seconds))
    faults = {2: Reply(429, b"", {"Retry-After": "30"}), 3: Reply(503)}
    receiver.answer = lambda sent: faults.get(len(receiver.requests)) or by_link_header(sent)
    assert rows(Http(receiver.url, pages=NextLink(interval=0.5))) == ROWS
    assert pauses == [0.5, 30, 2, 0.5]

    receiver.answer = lambda sent: (
        Reply(429, b"", {"Retry-After": "900"}) if query(sent) else by_link_header(sent)
    )
    with pytest.raises(Transient) as raised:
        rows(Http(receiver.url))
    assert raised.value.retry_after == 900


def test_paging_stops_at_the_steps_deadline(receiver, step):
    receiver.answer = by_link_header
    late = replace(step, deadline=datetime(2020, 1, 1, tzinfo=UTC))
    with running_as(late), pytest.raises(Fail, match="ran out before page 2"):
        rows(Http(receiver.url))
