import copy
import json
import pickle
import random
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import NamedTuple, TypedDict
from uuid import UUID

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from headrace import Rows, Secret, Setting
from headrace.core import codec
from headrace.core.escapes import BareText, bare
from headrace.core.redaction import mask
from headrace.core.secret_hints import secret_names
from headrace.core.secret_set import SecretSet
from headrace.core.stop import Stop
from headrace.engine.values import packing
from headrace.engine.values.packing import Values, used_by_step
from tests.secrets.project.pipelines.quoting import QUOTINGS, quoted

AWKWARD = st.lists(st.sampled_from([*"\\'\"\n\t %+&;#<nxuU025c\0\x85é😀", "amp;", "%25", "\\x", "\\u00"]))
TEXTS = AWKWARD.map("".join) | st.text()
WAYS = st.lists(st.sampled_from(list(QUOTINGS)), max_size=3)
OTHERS = [f"another-{number}" for number in range(200)]


@dataclass
class Key:
    content: object = field(repr=False)


@settings(max_examples=400)
@given(TEXTS, WAYS, st.sampled_from([[], OTHERS]))
@example("\\", ["repr", "repr"], [])
@example("Ã\xa0", ["ascii"], [])
def test_a_secret_is_masked_however_it_is_quoted(middle, ways, others):
    secret = f"KEY{middle}ZZ"
    secrets, text = SecretSet([secret, *others]), quoted(f"before:{secret}:after", ways)
    masked = mask(text, secrets)
    assert masked.count("***") == 1
    assert ("before" in masked, "KEY" in masked, "ZZ" in masked, "after" in masked) == (
        True,
        False,
        False,
        True,
    )
    assert secrets.found_in(text) == {secret}


@given(TEXTS)
def test_both_ways_to_the_bare_form_agree(text):
    assert BareText(text).text.strip() == bare(text)


@settings(max_examples=200)
@given(TEXTS.filter(str.strip))
def test_any_text_is_followed_into_another_value(secret):
    values = Values("group")
    values.keep_secret(secret)
    stored = values.pack([secret])
    assert (stored[0], Values("group").show(stored)) == ("!", ["***"])


@pytest.mark.parametrize("way", [[], ["json"], ["url"]])
def test_what_a_cut_leaves_of_a_secret_is_masked(way):
    secret = "first é part, second\npart and the rest"
    text = quoted(secret, way).strip('"')
    for cut in range(20, len(text)):
        assert "first" not in mask(f"got {text[:cut]}… (9 more characters)", [secret])
        assert "rest" not in mask(f"got ... {text[-cut:]} today", [secret])


@pytest.mark.parametrize(
    ("secrets", "text", "masked"),
    [
        (["abcdef", "defghi"], "-abcdefghi-", "-***-"),
        (["ab"], "ab cabin 'ab' a\nb", "*** cabin '***' a\nb"),
        (["4711"], "pin4711 147110", "pin*** 147110"),
        (["tom@home"], "DOMAIN%5Ctom%40home", "DOMAIN%5Ct***"),
        (["password"], "pass word, waiting...", "pass word, waiting..."),
    ],
)
def test_only_the_secret_is_masked(secrets, text, masked):
    assert mask(text, secrets) == mask(text, [*secrets, *OTHERS]) == masked


@pytest.mark.parametrize(
    "secret", [b"\xff\x00key", Decimal("1234.50"), UUID(int=7), date(1999, 1, 31), 987654]
)
def test_a_secret_that_is_no_text_is_followed(secret):
    values = Values("group")
    opened = Values("group")
    opened.unpack(values.pack([Key(secret)]))
    assert Values("group").show(opened.pack({"again": secret})) == {"again": "***"}
    assert opened.redact(f"no {secret}!") in ("no ***!", "no b'***'!")


def test_the_name_of_a_setting_and_small_numbers_in_a_row_are_no_secrets():
    values = Values("group")
    values.pack(Key(Setting("API_KEY")))
    values.keep_secret([{"id": 12, "line": "7", "ok": True}])
    assert values.secrets == set()


def test_a_shard_inherits_a_bounded_list_and_the_rest_with_the_values():
    parent, shard = Values("group"), Values("group")
    parent.keep_secret([f"secret-{number}!" for number in range(5000)])
    shard.absorb(json.loads(json.dumps(parent.export())))
    assert len(shard.secrets) == 1000
    shard.unpack(parent.pack("secret-4999!"))
    assert shard.redact("secret-0! secret-4999!") == "*** ***"


def test_a_step_holds_a_bounded_number_of_secrets_however_many_rows_it_reads():
    writer, step = Values("group"), Values("group")
    pages = [writer.pack_page([{"pw": f"zq{p}-{n}!"} for n in range(1000)], hide=True) for p in range(15)]
    with used_by_step(step):
        rows = Rows.from_stored({"group": "group", "pages": pages, "skip": 0, "count": 15_000})
        last = list(rows)[-1]
    assert (len(writer.secrets), len(step.secrets)) == (0, 10_000)
    assert step.redact(f"no {last}") == "no {'pw': '***'}"
    assert Values("group").show(step.pack(last)) == "***"
    assert copy.deepcopy(rows)[-1] == pickle.loads(pickle.dumps(rows))[-1] == last


def test_an_errors_code_keeps_a_short_secret_but_not_a_long_one():
    values = Values("group")
    values.absorb(["Time", "hunter2"])
    assert (values.redact_code("TimedOut"), values.redact_code("No-hunter2")) == ("TimedOut", "No-***")


@pytest.mark.parametrize("others", [[], OTHERS])
@pytest.mark.parametrize("change", [str.lower, str.upper, str.casefold])
@pytest.mark.parametrize("secret", ["Hunter2Pg", "Straße-İÉ 1", "Dom\\Name'%41"])
def test_letter_case_does_not_matter(secret, change, others):
    secrets, text = SecretSet([secret, *others]), f"ß no t_{change(secret)} here"
    assert (mask(text, secrets), secrets.found_in(text)) == ("ß no t_*** here", {secret})


@pytest.mark.parametrize("others", [[], OTHERS])
@pytest.mark.parametrize("secret", ["Hunter2" + "x1" * 120, "é pass\nphrase, " * 30])
def test_a_secret_that_is_cut_without_a_mark_is_masked(secret, others):
    secrets = SecretSet([secret, secret[:55] + "another ending", *others])
    with pytest.raises(ValueError, match="invalid literal") as raised:
        int(secret)
    assert mask(str(raised.value), secrets).startswith("invalid literal for int() with base 10: '***")
    assert len(mask(str(raised.value), secrets)) < 47
    assert mask(f"column <{secret[:63].lower()}> is unknown", secrets) == "column <***> is unknown"
    assert secrets.found_in(secret[:100]) == {secret}


@pytest.mark.parametrize(
    "content", [random.Random(1).randbytes(300_000), bytes(300_000), 'a "line", é\n' * 30_000], ids=type
)
def test_a_whole_document_is_followed_by_its_ends(content):
    writer, reader = Values("group"), Values("group")
    stored = writer.pack([Key(content)])
    assert reader.unpack(stored) == [Key(content)]
    assert sum(map(len, reader.secrets)) < 3000
    assert Values("group").show(stored) == [{"content": "***"}]
    assert Values("group").show(reader.pack({"alone": content})) == {"alone": "***"}
    assert reader.redact(f"no {content!r}").rstrip("'") in ("no '***", "no b'***")


def test_a_secret_beside_a_large_hidden_field_is_still_listed():
    values = Values("group")
    values.keep_secret("hunter2")
    stored = values.pack([Key([f"line {number}" for number in range(20_000)]), "a hunter2"])
    assert Values("group").show(stored) == [{"content": "***"}, "a ***"]
    assert Values("group").show(values.pack("see line 19999")) == "see ***"


def test_what_a_step_inherits_stays_small_and_is_seldom_stored_anew():
    run, step, references = Values("group"), Values("group"), set()
    assert run.inheritance() == ()
    for number in range(1500):
        run.keep_secret(f"secret-{number}!")
        run.pack(f"secret-{number}!")
        assert sum(map(len, run.inheritance())) < 2000
        references |= {part for part in run.inheritance() if part[0] == "@"}
    step.inherit(run.inheritance())
    assert len(references) <= 50
    assert step.redact("secret-0! secret-999! secret-1499!") == "*** *** ***"


def test_a_step_that_is_to_stop_does_not_search_its_secret_pages(monkeypatch):
    step, opened, read = Values("group", stop := Stop()), [], packing._opened
    for page in range(5):
        step.pack_page([{"pw": f"zq{page}!"}], hide=True)
    monkeypatch.setattr(packing, "_opened", lambda *args: opened.append(args) or read(*args))
    stop.request("The run was cancelled.", "Cancelled")
    assert (step.redact("no zq4!"), len(opened)) == ("***", 1)


class Headers(TypedDict):
    key: Secret


type Tree = list[Tree] | dict[str, list[Secret]]


@dataclass
class Annotated:
    content: Secret


@dataclass
class Unresolved:
    content: "Secret | OnlyForTypeCheckers"  # noqa: F821


class Named(NamedTuple):
    content: Secret | None


@pytest.mark.parametrize("kind", [Annotated, Unresolved, Named])
def test_a_field_that_is_annotated_secret_is_followed(kind):
    reader = Values("group")
    stored = Values("group").pack([kind("hunter2")])
    assert (reader.unpack(stored), reader.redact("no hunter2")) == ([kind("hunter2")], "no ***")
    assert Values("group").show(stored) == [{"content": "***"}]


def test_the_annotation_is_found_inside_other_types():
    def function(headers: Headers, tree: Tree, plain: str, setting: Setting) -> list[Secret]: ...

    assert secret_names(function) == ("headers", "tree", "return")


def test_the_annotation_changes_no_step_of_a_run_of_format_1():
    assert json.loads(codec.encode(Annotated("hunter2")))["v"][1:] == [{"content": "hunter2"}]
    values = Values("group")
    values.keep_secret("a parameter")
    values.pack([Annotated("in a field"), Annotated("a parameter")])
    values.keep_annotated("an argument")
    assert values.known_to_format_1() == {"a parameter"}
