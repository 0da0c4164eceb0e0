"""What steps say that they do to files."""

import pytest

from activities import copy, delete, get_metadata, lookup, notify, wait_for_file
from activities.copy import delete_copied
from headrace import Fail
from headrace.core.effects import Effect, noting_effects
from headrace.core.settings import project_folder
from headrace.stores.files.base import open_store
from headrace.stores.files.selection import select


def said(place, step, *arguments, **options):
    root = open_store(place.files().connection).address(place.files().path.rstrip("/")) + "/"
    root = root.replace(f"{project_folder().resolve()}/", "./")
    with noting_effects() as noted:
        try:
            step.function(*arguments, **options)
        except Fail:
            noted[Effect("send", path="failed")] = None
    assert all(effect.is_prefix == effect.path.endswith("/") for effect in noted)
    texts = (f"{effect.kind} {effect.path.removeprefix(root)}".removeprefix("send ") for effect in noted)
    return list(dict.fromkeys(texts))


def test_copies(place):
    place.put({"in/a.csv": "n\n1\n2\n", "in/b.csv": "n\nx\n"})
    at = place.files
    assert said(place, copy, at("in/*.csv"), at("out/")) == [
        "read in/",
        "replace out/a.csv",
        "replace out/b.csv",
    ]
    assert said(place, copy, at("in"), at("all.csv"), layout="merge") == ["read in/", "replace all.csv"]
    cut = ["read in/a.csv", "replace c_00000.csv"]
    assert said(place, copy, at("in/a.csv"), at("c.csv"), max_rows_per_file=1) == [
        *cut,
        "replace c_00001.csv",
    ]
    assert said(place, copy, at("in/a.csv"), at("c.csv"), max_rows_per_file=2) == [*cut, "remove c_00001.csv"]
    assert said(place, copy, at("in/b.csv"), at("d.csv"), types={"n": "int"}, bad_rows=at("bad.csv")) == [
        *("read in/b.csv", "replace d.csv", "replace bad.csv")
    ]


def test_a_copy_without_its_source_names_a_file_sink_but_not_a_folder(place):
    at = place.files
    assert said(place, copy, at("in/a.csv"), at("out/a.csv")) == [
        "read in/a.csv",
        "replace out/a.csv",
        "failed",
    ]
    assert said(place, copy, at("in/"), at("out/")) == ["read in/", "failed"]


def test_a_refused_file_stops_the_copy_before_its_first(place):
    def refuse(effect):
        if effect.path.endswith("out/b.csv"):
            raise Fail("No.")

    place.put({"in/a.csv": "1", "in/b.csv": "2"})
    with noting_effects(refuse), pytest.raises(Fail, match="No"):
        copy.function(place.files("in/"), place.files("out/"))
    assert not place.contents("out")


def test_reads_go_by_what_is_there(place):
    place.put({"in/table.csv/part.csv": "n\n1\n", "in/marker": "n"})
    assert "read in/table.csv/" in said(place, lookup, place.files("in/table.csv"))
    assert "read in/marker" in said(place, get_metadata, place.files("in/marker"))
    assert "read in/absent" in said(place, get_metadata, place.files("in/absent"))
    assert said(place, wait_for_file, place.files("in/x.csv")) == ["read in/x.csv"]


def test_deletes(place):
    place.put({"in/a.csv": "1", "in/b.csv": "2", "in/c.txt": "3"})
    assert said(place, delete, place.files("in/*.csv")) == ["remove in/a.csv", "remove in/b.csv"]
    source = place.files("in/")
    assert said(place, delete_copied, source, select(source).files) == ["remove in/c.txt"]


def test_a_message_is_sent(disk):
    with noting_effects() as noted:
        notify.function("a@example.com", "Hello", "There")
    assert list(noted) == [Effect("send")]
