"""The catalogue of error codes lists just the codes that the source has."""

import re

import pytest

from tests.docs.error_codes import codes_in_the_source
from tests.support.hosts import REPOSITORY

CATALOGUE = "docs/reference/errors.md"
ROW = re.compile(r"^\| `(\w+)`(?: †)? \| [^|]+ \| [^|]+ \|$", re.MULTILINE)
LISTED = ROW.findall((REPOSITORY / CATALOGUE).read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def codes():
    return codes_in_the_source()


def test_every_code_is_in_the_catalogue(codes):
    missing = {code: line for code, line in codes.items() if code not in LISTED}
    assert not missing, f"Give each a row in {CATALOGUE}, with its meaning and the next step: {missing}"


def test_every_code_in_the_catalogue_exists(codes):
    gone = [code for code in LISTED if code not in codes]
    assert not gone, f"The source no longer has these. Remove them from {CATALOGUE}: {gone}"


def test_no_code_is_listed_twice():
    assert [code for code in LISTED if LISTED.count(code) > 1] == []
