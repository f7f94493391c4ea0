"""Reads the usual operation in one go: items of one type with just a key, or entries with a key and a value."""

from collections.abc import Callable
from typing import Any

from lxml import etree

from ads.model import limits
from ads.model.dataspaces import ITEM_TAGS
from ads.model.requests import Item
from ads.parse.trees import Element

# A character takes at most four bytes, so anything shorter than this needs no measuring.
SURELY_SHORT_KEY = limits.KEY_BYTES // 4
SURELY_SHORT_VALUE = limits.VALUE_BYTES // 4

TYPES = {tag: data_type for data_type, tag in ITEM_TAGS.items()}


def _xpath(path: str) -> Callable[[Element], Any]:
    return etree.XPath(path, regexp=False, smart_strings=False)


_keys = {tag: _xpath(f"{tag}/@key") for tag in TYPES}
_values = _xpath("entry/@value")
_content = _xpath("count(*/@*) + count(*/node())")


def plain_items(operation: Element, writes: bool) -> tuple[str, list[Item]] | None:
    """With their data type. None leaves them to the general route. The XSD has made sure that each has a key."""
    if not (count := len(operation)):
        return None
    first = operation[0]  # It shows what to expect of the rest.
    tag, attributes = str(first.tag), first.items()
    if len(attributes) != 1 + writes or not (tag == "entry" if writes else tag in TYPES):
        return None
    nothing: Any = {} if tag == "row" else None  # No column is picked.
    if count == 1:
        key, value = (named := dict(attributes))["key"], named.get("value", nothing)
        if writes and (value is None or len(value) >= SURELY_SHORT_VALUE or first.text is not None):
            return None
        return (TYPES[tag], [Item(key, value)]) if 0 < len(key) < SURELY_SHORT_KEY and not len(first) else None
    if _content(operation) != count * len(attributes):
        return None
    keys, values = _keys[tag](operation), _values(operation) if writes else [nothing] * count
    if len(keys) != count or len(values) != count or not all(keys) or max(map(len, keys)) >= SURELY_SHORT_KEY:
        return None
    if writes and max(map(len, values)) >= SURELY_SHORT_VALUE:
        return None
    return TYPES[tag], list(map(Item, keys, values))
