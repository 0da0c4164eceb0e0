"""Properties of stored values."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import Row, Rows
from headrace.core import codec
from headrace.core.current_step import Step
from headrace.engine.functions.services import running_as
from headrace.engine.values.packing import Values

KEYS = st.sampled_from(["$", "v", "__class__"]) | st.text(max_size=3) | st.integers() | st.dates()
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.decimals(),
    st.uuids(),
    st.dates(),
    st.datetimes(),
    st.timedeltas(),
    st.frozensets(st.integers(), max_size=1),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)
PLAIN = st.recursive(
    st.integers(0, 3), lambda inner: st.lists(inner) | st.dictionaries(st.integers(0, 3), inner), max_leaves=8
)


@given(VALUES)
def test_a_value_comes_back_as_it_was_and_can_be_shown(value):
    text = codec.encode(value)
    assert codec.encode(codec.decode(text)) == text
    assert type(codec.decode(text)) is type(value)
    json.dumps(codec.as_plain_json(text), allow_nan=False)


@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize("hide", [False, True])
def test_values_are_stored_small_and_read_by_another_process(size, hide):
    stored = Values("group").pack("é" * size, hide=hide)
    assert len(stored) < 200
    assert Values("group").unpack(stored) == "é" * size
    assert Values("group").show(stored) == ("***" if hide else "é" * size)


def test_a_credential_in_a_value_is_sealed_and_masked():
    url = "https://example.com/run?sig=abcdef123456&code=US"
    stored = Values("group").pack(url)
    assert "abcdef" not in stored
    assert (Values("group").unpack(stored), Values("group").show(stored)) == (
        url,
        "https://example.com/run?sig=***&code=US",
    )


def test_what_cannot_be_stored_is_named():
    endless = []
    endless.append(endless)
    for value, message in ((object(), "type object"), (endless, "contains itself")):
        with pytest.raises(codec.Unstorable, match=message):
            codec.encode(value)


def test_rows_slice_like_a_list():
    plain = [{"n": n} for n in range(2500)]
    with running_as(Step("step", "key", "run", "pipeline", "factory", "group")):
        rows = codec.decode(codec.encode(Rows.collect(plain)))

    @given(st.slices(2500), st.slices(1200))
    def check(first, second):
        assert len(rows[first][second]) == len(plain[first][second])
        assert rows[first][second][:3] == plain[first][second][:3]

    check()
    assert (rows[-1], len(codec.encode(rows)) < 500) == ({"n": 2499}, True)


def test_a_row_forgives_case_and_refuses_changes():
    row = Row({"Email Address ": "a"})
    assert (row["email address"], row.get("other"), "EMAIL ADDRESS" in row) == ("a", None, True)
    with pytest.raises(KeyError, match="the row has 'Email Address '"):
        row["email"]
    with pytest.raises(TypeError, match=r"dict\(row\)"):
        row["new"] = 1
