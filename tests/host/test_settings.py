"""local.settings.json as people save it."""

import os

import pytest

from headrace.core.errors import Fail
from headrace.local.project import project_settings, read_settings

CLEAN = '{"IsEncrypted": false, "Values": {"storage": "file:données", "limit": 5}}'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"// Mine.\r\n{CLEAN.replace('5}', '5,}').replace('Values', 'values')}".encode(),
    ],
)
def test_every_way_of_saving_it_reads_the_same(project, content):
    (project / "local.settings.json").write_bytes(content)
    assert read_settings(project) == {"storage": "file:données", "limit": "5"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"Values": {\n"a" "b"}}', "line 2"),
        ('{"storage": "file:data"}', "must hold its settings as"),
        ('{"IsEncrypted": true, "Values": {}}', "is encrypted"),
        ('{"Values": {"a": {"b": 1}}}', "The setting 'a'"),
    ],
)
def test_a_mistake_is_named(project, content, cause):
    (project / "local.settings.json").write_text(content)
    with pytest.raises(Fail, match=cause):
        read_settings(project)


def test_the_environment_wins_and_is_put_back(project):
    (project / "local.settings.json").write_text(CLEAN, encoding="utf-8")
    os.environ["STORAGE"] = "file:mine"
    with project_settings(project):
        assert (os.environ.get("storage", "file:mine"), os.environ["limit"]) == ("file:mine", "5")  # noqa: SIM112
    assert "limit" not in os.environ
