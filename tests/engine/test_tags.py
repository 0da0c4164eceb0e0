"""Headrace's own types are stored under tags that outlast any move."""

import dataclasses
import re
import zipfile

import pytest

import activities
import headrace
from headrace.core import codec, tags
from tests.chaos.stored.write import HERE


@pytest.mark.parametrize("tag", tags.LOCATIONS)
def test_a_tag_leads_to_its_type_and_back(tag):
    assert codec.name_of(codec.find(tag)) == tag


def test_every_public_value_type_has_a_tag():
    public = [getattr(module, name) for module in (headrace, activities) for name in module.__all__]
    assert all(codec.name_of(each) in tags.LOCATIONS for each in filter(dataclasses.is_dataclass, public))


@pytest.mark.parametrize("fixture", sorted(HERE.glob("format-*.zip")), ids=lambda path: path.stem)
def test_no_tag_that_a_release_stored_is_gone(fixture):
    with zipfile.ZipFile(fixture) as archive:
        hub = archive.read(".headrace/hub.db").decode(errors="replace")
    stored = set(re.findall(r'"((?:headrace|activities|notifications)\.[a-z_.]+:\w+)\\*"', hub))
    assert len(stored) > 5
    assert stored <= tags.LOCATIONS.keys()
