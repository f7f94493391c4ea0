"""Work out what a write will leave, so that a transaction's function can read its own writes before the commit.

An item is held as the element that a `get` would give, and an absent one as None.
"""

import base64
from copy import deepcopy
from decimal import Decimal
from typing import TypeVar

from lxml import etree
from lxml.etree import _Element as Element

from ads.client import errors
from ads.client.batches import Step
from ads.client.replies import parse_document
from ads.model import counters, json_values
from ads.model.errors import Failure

T = TypeVar("T")

UNCOMMITTED = "0"
"""An item has this version until its write is committed."""


def _written(step: Step) -> Element:
    return parse_document(step.text.encode(errors="surrogatepass"))


def builds_on_stored(step: Step) -> bool:
    """Tell whether what the step leaves depends on what was there."""
    return step.op.name == "set" or any("by" in each.attrib for each in _written(step).iter())


def check_presence(step: Step, exists: bool) -> None:
    if exists and step.op.name == "add":
        raise errors.AlreadyExists("an item with this key exists", step.op.key)
    if not exists and step.op.name in ("set", "delete"):
        raise errors.DoesNotExist("there is no item with this key", step.op.key)


def after(step: Step, old: Element | None) -> Element | None:
    if step.op.name == "delete":
        return None
    check_presence(step, old is not None)
    written, kept = _written(step), old if builds_on_stored(step) else None
    item = etree.Element(step.target.tag, key=step.op.key)
    {"entry": _fill_entry, "row": _fill_row, "document": _fill_document}[step.target.tag](item, written, kept)
    item.set("version", UNCOMMITTED)
    return item


def _fill_entry(item: Element, written: Element, kept: Element | None) -> None:
    if counter := _counter(written):
        text = "0" if kept is None else kept.attrib["value"]
        value = base64.b64decode(text) if kept is not None and kept.get("encoding") else text
        item.set("value", _total(counters.counted(value, counter, "integer", "the value"), item))
    else:
        item.attrib.update({name: text for name, text in written.items() if name in ("value", "encoding")})


def _fill_row(item: Element, written: Element, kept: Element | None) -> None:
    cells = {} if kept is None else {cell.attrib["cn"]: deepcopy(cell) for cell in kept}
    for cell in written:
        name = cell.attrib["cn"]
        if counter := _counter(cell):
            text = (cells[name].text or "") if name in cells else "0"
            cell.text = _total(counters.counted(text, counter, "decimal", f"column {name}"), item)
        cells[name] = cell
    item.extend([cell for cell in cells.values() if not cell.get("remove")])


def _fill_document(item: Element, written: Element, kept: Element | None) -> None:
    old, new = (("" if each is None else each.text) or "{}" for each in (kept, written))
    if counter := _counter(written):
        item.text = _total(counters.count_field(old, written.attrib["field"], counter), item)[0]
    else:
        item.text = new if kept is None or written.get("replace") else json_values.merge_patch(old, new)


def _counter(element: Element) -> counters.Counter | None:
    by, minimum, maximum = (Decimal(text) if text else None for text in map(element.get, ("by", "min", "max")))
    return None if by is None else counters.Counter(by, minimum, maximum)


def _total(found: T | Failure, item: Element) -> T:
    if isinstance(found, Failure):
        raise errors.SchemaViolation(found.message, item.get("key"))
    return found
