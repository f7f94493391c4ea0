"""The source stays easy to follow: no module depends on itself, and the manual's way through it exists."""

import re
from graphlib import TopologicalSorter

import grimp
import pytest
from lxml import etree

from ads.operations.table import OPERATIONS
from tests.support.wire import ROOT


def test_there_is_no_import_cycle():
    graph = grimp.build_graph("ads", "plugdb", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_the_files_and_names_in_the_architecture_exist():
    text = (ROOT / "docs" / "architecture.md").read_text()
    assert [path for path in re.findall(r"`((?:ads|xsd|tests)/[\w/.-]+)`", text) if not (ROOT / path).exists()] == []
    places = re.findall(r"`(ads/[\w/]+\.py)`, `([\w.]+)`", text)
    assert places
    for path, name in places:
        for part in name.split("."):
            assert re.search(rf"(def|class) {part}\b", (ROOT / path).read_text()), (path, name)


@pytest.mark.parametrize("name", ["request", "response"])
def test_the_xsds_declare_every_operation(name):
    """An element that is not declared would go unchecked, since unknown operations are let through to be refused."""
    declared = etree.parse(ROOT / "xsd" / f"{name}.xsd").getroot().iterchildren("{*}element")
    assert {each.get("name") for each in declared} == {f"ADS-{name}", "ADS-transaction", *OPERATIONS}
