"""Reads just a request's root element, which is all that scheduling needs."""

from contextlib import suppress
from functools import lru_cache

from lxml import etree

from ads.model.dataspaces import Reference
from ads.protocol.attributes import optional_flag
from ads.protocol.schemas import Element
from ads.protocol.trees import OPTIONS

HEAD_BYTES = 2048

Head = tuple[Reference | None, int | None]
"""The dataspace and the deadline in milliseconds, as far as they can be told."""


def head_of(body: bytes) -> bytes:
    """The bytes that `read_head` needs. Most requests of one client share them."""
    end = body.find(b">", body.find(b"<ADS-request", 0, HEAD_BYTES), HEAD_BYTES)
    return body[: end + 1 if end > 0 else HEAD_BYTES]


@lru_cache(256)
def _root_in(head: bytes) -> Element | None:
    """Whatever is wrong with it is left for the real reading to refuse."""
    parser = etree.XMLPullParser(("start",), **OPTIONS)
    with suppress(etree.XMLSyntaxError):
        parser.feed(head)
    root = next((element for _, element in parser.read_events()), None)
    return root if isinstance(root, Element) and root.getroottree().docinfo.internalDTD is None else None


def root_of(body: bytes) -> dict[str, str]:
    """Its attributes, for the refusal of a request that was never parsed."""
    return echo_of(_root_in(head_of(body)))


def read_head(head: bytes) -> Head:
    with suppress(ValueError, KeyError):
        if (root := _root_in(head)) is not None:
            reference = Reference(root.attrib["dataspace"], root.get("owner"), optional_flag(root.get("private")))
            deadline = root.get("deadline-ms", "")
            return reference, int(deadline) if 0 < len(deadline) < 19 and int(deadline) >= 0 else None
    return None, None


ECHOED = ("dataspace", "function", "conversation-id")


def echo_of(root: Element | None) -> dict[str, str]:
    """Of a root that may be invalid. lxml takes quadratic time to give all of very many attributes."""
    return {} if root is None else {name: value for name in ECHOED if (value := root.get(name)) is not None}
