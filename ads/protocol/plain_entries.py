"""Reads the usual operation in one go: nothing but entries, each with just a key, and in a write a value."""

from collections.abc import Callable
from typing import Any

from lxml import etree

from ads.model import limits
from ads.model.requests import Item
from ads.protocol.documents import Element

# A character takes at most four bytes, so anything shorter than this needs no measuring.
SURELY_SHORT_KEY = limits.KEY_BYTES // 4
SURELY_SHORT_VALUE = limits.VALUE_BYTES // 4


def _xpath(path: str) -> Callable[[Element], Any]:
    return etree.XPath(path, regexp=False, smart_strings=False)


_keys, _values = _xpath("entry/@key"), _xpath("entry/@value")
_content = _xpath("count(*/@*) + count(*/node())")


def plain_entries(operation: Element, writes: bool) -> list[Item] | None:
    """None leaves it to the general route. The XSD has made sure that each entry has a key."""
    if not (count := len(operation)):
        return None
    # The first shows what to expect of the rest.
    if len(attributes := (first := operation[0]).items()) != 1 + writes or first.tag != "entry":
        return None
    if count == 1:
        named = dict(attributes)
        key, value = named["key"], named.get("value")
        is_plain = not writes or (value is not None and len(value) < SURELY_SHORT_VALUE and first.text is None)
        return [Item(key, value)] if is_plain and 0 < len(key) < SURELY_SHORT_KEY else None
    if _content(operation) != count * len(attributes):
        return None
    keys = _keys(operation)
    values: list[Any] = _values(operation) if writes else [None] * count
    if len(keys) != count or len(values) != count or not all(keys) or max(map(len, keys)) >= SURELY_SHORT_KEY:
        return None
    return None if writes and max(map(len, values)) >= SURELY_SHORT_VALUE else list(map(Item, keys, values))
