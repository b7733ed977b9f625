"""Checks that the documentation matches the code."""

import re
import runpy

import pytest

from tests.support.requirements import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_python_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate_reference.py"))
    expected = generator["generate_reference"]()
    actual = generator["OUTPUT_PATH"].read_text(encoding="utf-8")
    assert actual == expected, "run python docs/generate_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_resolve(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in list_anchors(path)
    for source_path in re.findall(r"`((?:annotator|models|storage|tests)/[\w/.]*)`", text):
        assert (ROOT / source_path).exists()
