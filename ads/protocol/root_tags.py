"""Reads just a request's root element, which is all that scheduling needs."""

from contextlib import suppress
from functools import lru_cache

from lxml import etree

from ads.model.dataspaces import Reference
from ads.protocol.attributes import optional_flag
from ads.protocol.schemas import Element
from ads.protocol.trees import OPTIONS

TAG_BYTES = 2048
TRANSACTION = "ADS-transaction"
"""The echo of a transaction's root has this among its attributes, so that a refusal gets the same root."""

Hints = tuple[Reference | None, int | None]
"""Holds the dataspace and the deadline in milliseconds. Either is None if the root element does not tell it."""


def root_tag_of(body: bytes) -> bytes:
    """Returns the body up to the end of the root's start tag, which most requests of one client share."""
    end = body.find(b">", body.find(b"<ADS-request", 0, TAG_BYTES), TAG_BYTES)
    return body[: end + 1 if end > 0 else TAG_BYTES]


@lru_cache(256)
def _root_in(tag: bytes) -> Element | None:
    """Ignores errors, because the full parse will report them."""
    parser = etree.XMLPullParser(("start",), **OPTIONS)
    with suppress(etree.XMLSyntaxError):
        parser.feed(tag)
    root = next((element for _, element in parser.read_events()), None)
    return root if isinstance(root, Element) and root.getroottree().docinfo.internalDTD is None else None


def root_of(body: bytes) -> dict[str, str]:
    return echo_of(_root_in(root_tag_of(body)))


def read_root_tag(tag: bytes) -> Hints:
    with suppress(ValueError, KeyError):
        if (root := _root_in(tag)) is not None:
            named = root[0] if root.tag == TRANSACTION and len(root) else root
            reference = Reference(named.attrib["dataspace"], named.get("owner"), optional_flag(named.get("private")))
            deadline = root.get("deadline-ms", "")
            return reference, int(deadline) if 0 < len(deadline) < 19 and int(deadline) >= 0 else None
    return None, None


ECHOED = ("dataspace", "function", "conversation-id")


def echo_of(root: Element | None) -> dict[str, str]:
    """Looks attributes up by name, since the root may be invalid and lxml takes quadratic time to list very many."""
    if root is None:
        return {}
    echoed = {name: value for name in ECHOED if (value := root.get(name)) is not None}
    return echoed | {TRANSACTION: ""} if root.tag == TRANSACTION else echoed
