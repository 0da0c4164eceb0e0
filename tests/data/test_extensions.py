"""A project adds stores and formats by defining classes. The contract suite runs on them too."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from headrace import Files
from headrace.core import extensions
from headrace.formats import Format
from headrace.stores import Source
from tests.data.places import copy, failure, lookup
from tests.data.project.pipelines import own_stores
from tests.support.hosts import REPOSITORY, write_pipelines

SOURCE = Path(own_stores.__file__).read_text(encoding="utf-8")


@pytest.fixture
def headrace_project(project):
    write_pipelines(project, own_stores=SOURCE)
    return project


def test_they_run_in_a_pipeline(headrace, project):
    headrace.settings.update(crate=f"crate:{project / 'own.db'}", DOCUMENTS=str(project / "own.db"))
    headrace.write("landing/a.csv", "id\n1\n")
    headrace.write("landing/b.csv", "id\n2\n")
    run = headrace.run("through_our_own")
    assert run.status == "Succeeded", run.error
    assert list(run.output) == [[{"id": "1"}, {"id": "2"}], 0]


def test_a_linked_service_can_be_pointed_at_a_projects_own_store(headrace, project, crate):
    dataset = {
        "type": "Json",
        "linkedServiceName": {"referenceName": "crate"},
        "typeProperties": {"location": {"type": "SftpLocation", "folderPath": "data", "fileName": "a.json"}},
    }
    look = {"name": "Look", "type": "Lookup", "typeProperties": {"dataset": {"referenceName": "In"}}}
    documents = {
        "linkedService/crate": {"type": "Sftp"},
        "dataset/In": dataset,
        "pipeline/P": {"activities": [look]},
    }
    for path, properties in documents.items():
        (file := project / f"{path}.json").parent.mkdir()
        file.write_text(json.dumps({"name": file.stem, "properties": properties}))
    crate.put({"a.json": '{"id": 7}'})
    headrace.settings.update(crate=f"crate:{crate.database}", HEADRACE_OFFLINE="0")
    run = headrace.run("P")
    assert run.status == "Succeeded", run.error
    assert run.step("Look").output["firstRow"] == {"id": 7}


def test_what_lacks_its_class_is_named(disk):
    @dataclass(frozen=True)
    class Orphan(Format, Source):
        pass

    os.environ["LAKE"] = "gopher://me:hunter22@localhost"
    source = disk.holding("a.csv", "id\n1\n")
    assert "datasets = (Orphan,)" in failure(lookup, Orphan()).message
    assert "formats = (Orphan,)" in failure(copy, source, disk.files("b.x", Orphan())).message
    unknown = failure(lookup, Files("abc/a.csv", connection="lake")).message
    assert "define a FileStore" in unknown
    assert "hunter22" not in unknown


def test_offline_keeps_a_projects_own_store_to_this_machine(crate):
    os.environ |= {"CRATE": "crate://me:hunter22@files.invalid/a", "HEADRACE_OFFLINE": "1"}
    refusal = failure(lookup, crate.files("a.csv"))
    assert (refusal.code, "files.invalid" in refusal.message) == ("Offline", True)


def test_two_classes_cannot_share_a_scheme(crate):
    class Rival(own_stores.Crate):
        schemes = ("crate",)

    extensions.active().add([Rival])
    assert "Crate and " in failure(lookup, crate.files("a.csv")).message


def test_the_base_classes_load_no_built_in_store_or_format():
    heavy = {"pyarrow", "sqlalchemy", "requests", "azure.storage.blob", "headrace.stores.files.folder"}
    code = f"import sys, headrace.formats, headrace.stores.files; print(sorted({heavy} & sys.modules.keys()))"
    loaded = subprocess.run(
        [sys.executable, "-c", code], cwd=REPOSITORY, capture_output=True, text=True, check=True
    )
    assert loaded.stdout.strip() == "[]"
