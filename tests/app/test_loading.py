"""A project's own code is found wherever it is, is never replaced silently, and stays in its project."""

import json
import sys
from dataclasses import dataclass
from itertools import count
from types import ModuleType

import pytest

from activities import lookup
from headrace import Fail, Files, Run, pipeline
from headrace.core.extensions import Claim
from headrace.engine.authoring import own_code
from headrace.engine.authoring.own_extensions import claims_in
from headrace.formats import Format, FormatHandler
from headrace.testing import Kit

BANK = """
from dataclasses import dataclass
from headrace.formats import Format, FormatHandler

@dataclass(frozen=True)
class Bank(Format):
    extensions = (".txt", ".bank")
    is_schemaless = True

class BankHandler(FormatHandler[Bank]):
    formats = (Bank,)

    def records(self):
        with self.open_text("utf-8") as lines:
            yield from ({"id": line[:3]} for line in lines)
"""
PIPELINES = """
from activities import copy, lookup, sql
from headrace import Files, Run, pipeline

@pipeline
async def read(run: Run, path: str = "inbox/b.txt"):
    return [row["id"] for row in await lookup(Files(path))]

@pipeline
async def write(run: Run):
    await copy(Files("inbox/a.csv"), Files("out/a.bank"))

@pipeline
async def query(run: Run):
    await sql("select 1")
"""
MISSING = "import missing_library\n"


@pytest.fixture
def kit_of(tmp_path):
    numbers = count()

    def make(files, name="project"):
        for path, text in {"pipelines/p.py": PIPELINES, **files}.items():
            (file := tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        kit = Kit(tmp_path / name, tmp_path / f"scratch{next(numbers)}")
        kit.write("inbox/b.txt", "001250\n002300\n")
        kit.write("inbox/a.csv", "id\n7\n")
        return kit

    return make


@pytest.mark.parametrize(
    "files",
    [
        {"pipelines/_f.py": BANK},
        {"pipelines/stores/bank.py": BANK},
        {"pipelines/stores/bank.py": BANK, "pipelines/stores/__init__.py": ""},
        {"helpers.py": BANK, "pipelines/f.py": "import os, helpers"},
        {"helpers.py": BANK, "pipelines/f.py": "from helpers import Bank"},
        {"helpers.py": BANK, "pipelines/f.py": MISSING + "import helpers"},
        {"shared/bank.py": BANK, "pipelines/f.py": "def later():\n    from shared import bank"},
        {"pipelines/f.py": BANK, "pipelines/stores/test_f.py": BANK, "pipelines/_script.py": "1 / 0"},
    ],
)
def test_a_format_counts_wherever_the_project_defines_it(kit_of, files):
    run = kit_of(files).run("read")
    assert list(run.output or ()) == ["001", "002"], run.error


@pytest.mark.parametrize(
    ("file", "files"),
    [
        ("pipelines/f.py", {"pipelines/f.py": MISSING + BANK}),
        ("pipelines/f.py", {"pipelines/f.py": BANK + "def ("}),
        ("pipelines/stores/f.py", {"pipelines/stores/f.py": BANK + MISSING}),
        ("helpers.py", {"helpers.py": MISSING + BANK, "pipelines/f.py": "import helpers"}),
    ],
)
def test_a_format_that_cannot_be_imported_fails_only_the_steps_that_need_it(kit_of, file, files):
    kit = kit_of(files)
    assert file in kit.run("read").error.message
    assert file in kit.run("write").error.message
    assert list(kit.run("read", {"path": "inbox/a.csv"}).output) == ["7"]


def test_a_dialect_that_cannot_be_imported_is_not_replaced(kit_of):
    kit = kit_of({"pipelines/f.py": MISSING + "class Own(missing_library.Own):\n    schemes = ('sqlite',)"})
    assert "missing_library" in kit.run("query").error.message


@pytest.mark.parametrize(
    ("source", "claims"),
    [
        ("class A(B):\n    schemes = SCHEMES", [Claim("schemes", None)]),
        ("class B: pass\nclass A(B):\n    extensions = ('.csv',)", []),
        ("import enum\nclass A(enum.Enum):\n    datasets = 'datasets'", []),
        ("from library import B\nclass A(B):\n    datasets = 'a,b'.split(',')", []),
        ("class A(B):\n    datasets: ClassVar = [headrace.Files]", [Claim("datasets", "Files")]),
        ("class A(B):\n    datasets: list = field()\n    def f(self):\n        formats = g()", []),
        ("def f(:\n    extensions = ('.csv',)", []),
    ],
)
def test_claims_are_read_from_the_text(source, claims):
    assert claims_in(source) == claims


def test_a_librarys_format_needs_the_project_to_claim_its_extension(kit_of, tmp_path, monkeypatch):
    (tmp_path / "bank_library.py").write_text(BANK)
    monkeypatch.syspath_prepend(tmp_path)
    imported = "import bank_library\n"
    assert "Subclass it" in kit_of({"pipelines/f.py": imported}, "a").run("read").error.message
    claimed = imported + "class Bank(bank_library.Bank):\n    extensions = ('.txt',)"
    assert list(kit_of({"pipelines/f.py": claimed}, "b").run("read").output) == ["001", "002"]


def test_two_projects_share_no_modules_or_handlers(kit_of):
    who = "import helpers\nfrom headrace import *\n@pipeline\nasync def who(run: Run): return helpers.WHO\n"
    handler = "from headrace.adf import handles\n@handles('Custom')\ndef custom(task): return {}\n"
    document = {"name": "j", "properties": {"activities": [{"name": "N", "type": "Custom"}]}}
    both = {"pipelines/who.py": who, "pipeline/j.json": json.dumps(document)}
    a = kit_of({**both, "helpers.py": "import own\nWHO = 'a'", "own.py": handler}, "a")
    b = kit_of({**both, "helpers.py": "WHO = 'b'", "pipelines/borrows.py": "import own"}, "b")
    for kit, name in [(b, "b"), (a, "a"), (b, "b")]:
        assert kit.run("who").output == name
        try:
            is_handled = kit.run("j").status == "Succeeded"
        except Fail:
            is_handled = False
        assert is_handled == (name == "a")


def test_headrace_tests_and_libraries_in_the_projects_folder_are_not_its_own(tmp_path, monkeypatch):
    files = {
        "mine": "mine.py",
        "ours.deep": "ours/deep.py",
        "headrace.more": "headrace/more.py",
        "activities.more": "activities/more.py",
        "orchestrators.more": "orchestrators/more.py",
        "more_test": "more_test.py",
        "tests.more": "tests/more.py",
        "test_more": "test_more.py",
        "library": ".venv/lib/site-packages/library/__init__.py",
    }
    for name, file in files.items():
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        module.__file__ = str(tmp_path / file)
    assert own_code.loaded_modules(tmp_path).keys() == {"mine", "ours.deep"}


@dataclass(frozen=True)
class Lengths(Format):
    extensions = (".txt",)


class LengthsHandler(FormatHandler[Lengths]):
    formats = (Lengths,)

    def records(self):
        with self.open_text("utf-8") as lines:
            yield from ({"length": len(line)} for line in lines)


@pipeline
async def lengths(run: Run):
    return [row["length"] for row in await lookup(Files("inbox/b.txt"))]


def test_the_kit_finds_a_format_beside_the_tests_pipeline(kit_of):
    assert list(kit_of({}).run(lengths).output) == [7, 7]
