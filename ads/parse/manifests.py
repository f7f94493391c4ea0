"""Reads a tool's manifest.xml."""

from lxml import etree

from ads.model.deployments import Manifest
from ads.model.limits import Limits
from ads.parse.admin import read_service
from ads.parse.dataspaces import DEFINING, read_dataspace
from ads.parse.trees import invalid, parse
from ads.parse.validation import check_content, validate


def read_manifest(content: bytes) -> Manifest:
    root = parse(content, Limits())
    validate(root, "package", "ADS-package", Limits())
    services = root.findall("service")
    if len(services) != 1:
        raise invalid(root, "a manifest names exactly one service")
    for node in root.iterchildren("dataspace"):
        check_content(node, DEFINING, "a manifest")
    return Manifest(
        read_service(services[0]),
        [read_dataspace(node) for node in root.iterchildren("dataspace")],
        [node.attrib["path"] for node in root.iterchildren("archive")],
        etree.tostring(root, encoding="unicode"),
    )
