"""Whole XML documents, for those who write their own."""

from typing import Any

from lxml import etree

from ads.client import errors
from ads.client.replies import parse


def parse_document(body: bytes) -> etree._Element:
    try:
        return parse(body)
    except etree.XMLSyntaxError as error:
        raise errors.InvalidRequest(f"malformed XML: {error.msg}") from None


def pretty(root: etree._Element) -> str:
    """Indented, with character references for whatever a terminal would act on."""
    text = etree.tostring(root, encoding="unicode", pretty_print=True).rstrip()
    return "\n".join(
        line if line.isprintable() else "".join(each if each.isprintable() else f"&#{ord(each)};" for each in line)
        for line in text.split("\n")
    )


def describe(element: etree._Element) -> dict[str, Any]:
    """As plain values: `element` is its name, beside its attributes, `text` and `children`."""
    content = {"text": element.text, "children": [describe(child) for child in element]}
    return {"element": element.tag, **element.attrib, **{name: value for name, value in content.items() if value}}
