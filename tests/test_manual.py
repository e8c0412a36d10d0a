"""What Sphinx cannot check of the manual. scripts/docs checks the rest."""

import re
import runpy
from dataclasses import replace
from itertools import pairwise, product
from xml.etree import ElementTree

import pytest

_REDRAW = "run: python docs/make_states.py"


def test_the_readme_lists_every_page(pytestconfig):
    root = pytestconfig.rootpath
    table = (root / "README.rst").read_text().partition("\nDocumentation\n")[2]
    pages = {page.stem for page in root.glob("docs/*.rst")} - {"index"}
    assert set(re.findall(r"<docs/([\w-]+)\.rst>`_", table.partition("=\n\n")[0])) == pages


def test_every_path_in_the_glossary_exists(pytestconfig):
    root = pytestconfig.rootpath
    paths = re.findall(r"``([\w/]+(?:/|\.py))``", (root / "docs/glossary.rst").read_text())
    missing = {path for path in paths if not (root / "cobaltlike" / path).exists()}
    assert len(paths) > 40
    assert missing - {"cobaltlike/"} == set()


@pytest.fixture(scope="module")
def states(pytestconfig):
    return runpy.run_path(str(pytestconfig.rootpath / "docs/make_states.py"))


@pytest.fixture(params=["job", "node"])
def diagram(request, states):
    return next(one for one in states["DIAGRAMS"] if one.name == request.param)


def test_the_page_of_states_is_current(states):
    assert states["PAGE"].read_text() == states["page"](), _REDRAW


def test_a_picture_was_drawn_from_the_present_table(diagram):
    picture = ElementTree.parse(diagram.file)
    assert picture.findtext("{*}metadata") == diagram.source(), _REDRAW
    titles = (title.text for title in picture.findall(".//{*}title"))
    drawn = sorted(title for title in titles if "->" in title)
    wanted = re.findall(r"(\w+) -> (\w+)", diagram.source())
    assert drawn == sorted(f"{tail}->{head}" for tail, head in wanted), _REDRAW


def test_the_arrows_the_box_and_the_notes_add_up_to_the_table(diagram):
    table = {(old, new) for old, row in diagram.successors.items() for new in row}
    shown = set(diagram.arrows()) | set(product(diagram.boxed, diagram.shared()))
    for hub in diagram.hubs:
        shown |= {(old, hub) for old in diagram.successors if old not in diagram.exceptions(hub)}
    assert shown == table
    assert set(pairwise(diagram.usual_way)) <= table


def test_any_change_to_a_table_shows_in_its_diagram_or_on_the_page(diagram):
    for old, new in product(diagram.successors, repeat=2):
        row = set(diagram.successors[old]) ^ {new}
        changed = replace(diagram, successors={**diagram.successors, old: row})
        assert changed.table() != diagram.table()
        assert old == new or changed.source() != diagram.source(), (old, new)
