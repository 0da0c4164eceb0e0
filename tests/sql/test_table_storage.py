import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace import stores
from headrace.core.errors import Fail
from headrace.datasets import Table
from tests.support.databases import arrow, load, new_step, records


@pytest.fixture
def name(tables):
    return f"t{uuid.uuid4().hex}"


def contents(name, **options):
    rows = records(Table(name, **options))
    assert all(row.pop("Timestamp").tzinfo for row in rows)
    return rows


def ids(name, **options):
    return [row["RowKey"] for row in records(Table(name, **options))]


def test_values_keep_their_types_or_become_exact_text(name):
    kept = {
        "small": 1,
        "long": 2**62 + 1,
        "whole": 2.0,
        "flag": True,
        "text": "007",
        "empty": "",
        "raw": b"\0",
    }
    kept |= {"at": datetime(2024, 1, 2, 3, 4, 5, 6, UTC)}
    spelled = {"exact": Decimal("1.10"), "day": date(2024, 1, 2), "list": [1], "none": None}
    load(pa.Table.from_pylist([kept | spelled]), Table(name, row_key="small", partition="p'"), create=True)
    [found] = contents(name)
    expected = {
        "PartitionKey": "p'",
        "RowKey": "1",
        **kept,
        "exact": "1.10",
        "day": "2024-01-02",
        "list": "[1]",
    }
    assert found == expected
    assert {key: type(value) for key, value in found.items()} == {key: type(v) for key, v in expected.items()}


def test_many_rows_are_batched_by_partition_and_read_in_pages(name):
    rows = {"group": [number % 3 for number in range(1050)], "n": range(1050)}
    assert load(rows, Table(name, partition_key="GROUP"), create=True).rows == 1050
    assert sorted(arrow(Table(name))["n"].to_pylist()) == list(range(1050))


@pytest.mark.parametrize("row_key", [None, "id"])
def test_a_repeated_step_adds_nothing(name, row_key):
    step, rows = new_step(), {"id": ["a", "b'"], "v": [1.5, None]}
    assert len({load(rows, Table(name, row_key=row_key), create=True, step=step) for _ in range(2)}) == 1
    assert len(ids(name)) == 2


def test_append_overwrites_nothing(name):
    load({"RowKey": ["a"], "v": [1]}, Table(name), create=True)
    with pytest.raises(Fail, match=r"row 2: .*upsert"):
        load({"RowKey": ["b", "a"], "v": [3, 2]}, Table(name))
    assert contents(name)[0]["v"] == 1


def test_upsert_merges_or_replaces_and_replace_removes_the_rest(name):
    load({"id": ["a", "b"], "old": [1, 1]}, Table(name, row_key="id"), create=True)
    load({"id": ["a"], "new": [2]}, Table(name), mode="upsert", keys=("id",))
    load({"id": ["b"], "new": [2]}, Table(name, row_key="id", merge=False), mode="upsert")
    assert [(row.get("old"), row["new"]) for row in contents(name)] == [(1, 2), (None, 2)]
    load({"id": ["b", "c"]}, Table(name, row_key="id"), mode="replace")
    assert contents(name) == [{"PartitionKey": "default", "RowKey": key, "id": key} for key in "bc"]


def test_a_table_copies_to_another(name):
    load({"PartitionKey": ["", "p"], "RowKey": ["a", "b"], "v": [1, None]}, Table(name), create=True)
    load(Table(name), Table(f"{name}copy"), create=True)
    assert contents(f"{name}copy") == contents(name)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("a/b", "", "column 'id': the RowKey has '/'"),
        (None, "", "column 'id': the RowKey is empty"),
        ("k" * 513, "", "longer than 512"),
        ("b", "🙂" * 16385, "column 'v': Table Storage holds 64 KiB"),
        ("a", "", "same partition key and row key as .*row 1"),
    ],
    ids=["slash", "null", "long key", "long value", "repeat"],
)
def test_a_bad_row_stops_the_load_before_anything_is_written(name, key, value, message):
    rows, sink = {"id": ["a", key], "v": ["", value]}, Table(name, row_key="id")
    with pytest.raises(Fail, match=f"row 2.*{message}"):
        load(rows, sink, create=True)
    assert not stores.reader(sink).exists()
    written = load(rows, sink, create=True, bad_rows="discard")
    assert (written.rows, written.rows_skipped, ids(name)) == (1, 1, ["a"])


def test_large_entities_are_split_over_batches(name):
    rows = {f"c{column}": ["x" * 30000] * 15 for column in range(10)}
    assert load(rows, Table(name), create=True).rows == len(ids(name)) == 15


def test_filters_mean_the_same_in_a_folder_and_in_storage(name):
    days = [datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2, 3)]
    rows = {
        "RowKey": ["a", "b", "c"],
        "n": [1, 2, 3],
        "s": ["it's", "@n", None],
        "on": [True, False, True],
        "at": days,
    }
    load(rows, Table(name), create=True)
    values = {"n": 2, "s": "it's", "at": days[1], "sly": "x' or RowKey ne '"}
    for condition, expected in {
        "(n ge @n)  and on eq true": "c",
        "s eq @s or s eq '@n'": "ab",
        "n eq 1 or n eq 2 and on eq false": "ab",
        "not (n lt 3)": "c",
        "at gt @at": "c",
        "s eq @sly": "",
    }.items():
        assert ids(name, filter=condition, parameters=values) == list(expected), condition
    with pytest.raises(Fail, match="filter"):
        ids(name, filter="n = 1")


def test_a_missing_table_names_the_nearest(name):
    load({"a": [1]}, Table(name), create=True)
    for attempt in (lambda: ids(name[:-1]), lambda: load({"a": [1]}, Table(name[:-1]))):
        with pytest.raises(Fail, match=f"Did you mean '{name}'") as failure:
            attempt()
        assert failure.value.code == "TableNotFound"


@pytest.mark.parametrize(
    ("columns", "sink", "options", "message"),
    [
        (["a"], Table("my_table"), {}, "3 to 63 letters"),
        (["first name", "Timestamp"], Table("people"), {}, "'first name', 'Timestamp'"),
        (["RowKey", "id"], Table("people", row_key="id"), {}, "property named 'RowKey'"),
        (["id"], Table("people", row_key="idd"), {}, "Did you mean 'id'"),
        (["id"], Table("people"), {"mode": "upsert"}, "row_key="),
        (["id"], Table("people"), {"before": "delete"}, "before="),
    ],
)
def test_what_the_service_cannot_do_is_refused_by_name(columns, sink, options, message):
    with pytest.raises(Fail, match=message):
        load({column: ["x"] for column in columns}, sink, create=True, **options)
