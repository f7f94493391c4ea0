"""Reads an ADS-request, and refuses what an XSD cannot rule out."""

import base64
import random
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from lxml import etree

from ads.model import limits
from ads.model.counters import Counter
from ads.model.dataspaces import COLUMN, DOCUMENT, ITEM_KINDS, KEY_VALUE, Reference
from ads.model.errors import Error, Refusal
from ads.model.json_values import decoding_seconds
from ads.model.requests import NO_VERSION, Idempotency, Item, Operation, Origin, Range, Request, Scalar, size_of
from ads.model.spellings import XML_SPACE
from ads.operations.table import OPERATIONS
from ads.protocol.attributes import checked_name, flag, milliseconds, optional_int, read_object, reference
from ads.protocol.queries import read_query
from ads.protocol.root_tags import TRANSACTION, echo_of
from ads.protocol.schemas import Element
from ads.protocol.trees import WITH_ITEMS, check_depth, invalid, parse, validate

WITH_VALUES = frozenset(name for name, kind in OPERATIONS.items() if kind.content == "values")
COUNTING = frozenset(("by", "min", "max"))
RANGE_TYPES = {"row-range": COLUMN, "document-range": DOCUMENT}

CHECKED_CHARACTERS = 16 * limits.KIB
CHECK_SECONDS = 0.005
"""A longer document that may take longer than this to decode is checked after the rest of the request."""

SURELY_FEW_BYTES = 4 * limits.ATOMIC_ITEMS
"""An element takes at least four bytes, so a shorter body cannot pass the limits of an atomic request."""

WHOLE = 'a request with atomic="true" or an Idempotency-Key'


def read_request(
    body: bytes, bounds: limits.Limits, idempotency: Idempotency | None, attributes: dict[str, str]
) -> Request:
    """Parses a body that `is_brief`. Fills `attributes` with the root's early, so that a refusal can echo them."""
    root = parse(body, bounds)
    if root.tag == TRANSACTION:
        request = read_transaction(root, bounds, idempotency, attributes, is_narrow=True)
    else:
        validate_request(root, bounds, attributes, is_narrow=True)
        request = begin_request(root, attributes, idempotency)
        read_operations(root, request, bounds)
    if (request.atomic or idempotency) and (
        len(body) > SURELY_FEW_BYTES or request.has_ranges or request.continue_on_failure
    ):
        check_whole(request, root)
    return request


def read_transaction(
    root: Element,
    bounds: limits.Limits,
    idempotency: Idempotency | None,
    attributes: dict[str, str],
    *,
    is_narrow: bool,
) -> Request:
    attributes[TRANSACTION] = ""
    validate_request(root, bounds, attributes, is_narrow=is_narrow, tag=TRANSACTION)
    if len(root) > limits.TRANSACTION_PARTS:
        message = f"a transaction has at most {limits.TRANSACTION_PARTS} parts, one for each dataspace"
        raise Refusal(Error.LimitExceeded, message, root[limits.TRANSACTION_PARTS].sourceline)
    parts = []
    for element in root:
        parts.append(part := begin_request(element, named := dict(element.items()), None))
        if part.origin or part.deadline_ms is not None:
            raise invalid(
                element, "deadline-ms, conversation-id and actor apply to the whole, so go on ADS-transaction"
            )
        if part.continue_on_failure or not (part.atomic or "atomic" not in named):
            raise invalid(element, "a transaction is all or nothing, so no part can continue on failure")
        read_operations(element, part, bounds)
    return Request(
        parts[0].dataspace,
        [operation for part in parts for operation in part.operations],
        set(),
        [item for part in parts for item in part.auto_keyed],
        True,
        False,
        optional_int(attributes.get("deadline-ms")),
        idempotency,
        [item for part in parts for item in part.unchecked],
        _origin(attributes, f"{random.getrandbits(128):032x}"),
        has_ranges=any(part.has_ranges for part in parts),
        parts=parts,
    )


def validate_request(
    root: Element, bounds: limits.Limits, attributes: dict[str, str], *, is_narrow: bool, tag: str = "ADS-request"
) -> None:
    try:
        validate(root, "request", tag, bounds, is_narrow=is_narrow)
    except Refusal:
        attributes.update(echo_of(root))
        raise
    attributes.update(root.items())


def begin_request(root: Element, attributes: dict[str, str], idempotency: Idempotency | None) -> Request:
    name = attributes["dataspace"]
    return Request(
        Reference(name) if len(attributes) == 1 and name.isascii() else reference(root, name, attributes),
        [],
        set(),
        [],
        "atomic" in attributes and flag(attributes["atomic"]),
        "continue-on-failure" in attributes and flag(attributes["continue-on-failure"]),
        int(attributes["deadline-ms"]) if "deadline-ms" in attributes else None,
        idempotency,
        [],
        _origin(attributes) if "actor" in attributes or "conversation-id" in attributes else None,
    )


def _origin(attributes: dict[str, str], transaction_id: str | None = None) -> Origin:
    conversation_id = attributes.get("conversation-id")
    return Origin(
        conversation_id and conversation_id[: limits.LOGGED_ID_CHARACTERS], attributes.get("actor"), transaction_id
    )


def read_operations(root: Element, request: Request, bounds: limits.Limits) -> None:
    is_shallow = False
    for element in root:
        if not is_shallow and element.tag not in WITH_ITEMS:
            check_depth(root, bounds)
            is_shallow = True
        request.operations.append(_operation(element, request, bounds.request_depth))
        if request.query_size > bounds.request_items:
            message = f"a request's queries hold at most {bounds.request_items:,} conditions and values together"
            raise Refusal(Error.LimitExceeded, message, element.sourceline)


def _operation(element: Element, request: Request, depth_limit: int) -> Operation:
    name, table = str(element.tag), element.get("table")
    if name not in WITH_ITEMS:
        if name in OPERATIONS:
            query, key_range = read_query(element, depth_limit), _range(element, name)
            request.query_size += query.size
            request.wait_ms += query.wait_ms
            request.has_ranges = True
            table = checked_name(element, table)
            return Operation(name, table, element.sourceline, [key_range], query=query, waited_ms=request.wait_ms)
        if name.startswith("ADS-"):
            raise invalid(element, f"{name[:40]} cannot stand inside a request")
        return Operation(name, None, element.sourceline, [])
    operation = Operation(name, table and checked_name(element, table), element.sourceline, [])
    writes = name in WITH_VALUES
    if plain := plain_items(element, writes):
        request.item_types.add(plain[0])
        operation.parts.append(plain[1])
        return operation
    items: list[Item] = []
    for child in element:
        tag = child.tag
        if tag == "entry":
            request.item_types.add(KEY_VALUE)
            item = _entry(child, request, writes)
        elif tag == "row":
            request.item_types.add(COLUMN)
            item = _row(child, name, request)
        elif tag == "document":
            request.item_types.add(DOCUMENT)
            item = _document(child, name, request, depth_limit)
            operation.has_lease_id |= bool(item.lease_id)
        else:
            request.item_types.add(RANGE_TYPES.get(str(tag), KEY_VALUE))
            operation.parts.append(_range(child, name))
            items, request.has_ranges = [], True
            continue
        if item.counters:
            operation.has_counter = True
        if not items:
            operation.parts.append(items)
        items.append(item)
    return operation


def _entry(element: Element, request: Request, writes: bool) -> Item:
    named = dict(element.items())
    item = _item(element, named, request)
    if not COUNTING.isdisjoint(named):
        item.counters = {"": _counter(element, named)}
    elif writes:
        item.value = _value(element, named)
        if item.value is None:
            raise invalid(element, 'an entry that is written needs a value; value="" is the empty string')
        _check_size(element, item.value)
    return item


def _item(element: Element, attributes: dict[str, str], request: Request) -> Item:
    item = Item(attributes["key"])
    if len(attributes) == 1 and 0 < len(item.key) < SURELY_SHORT_KEY:
        return item
    suffix = 0
    if flag(attributes.get("auto-key")):
        request.auto_keyed.append(item)
        item.is_auto_keyed = True
        suffix = limits.AUTO_KEY_SUFFIX_BYTES
    elif not item.key:
        raise invalid(element, 'a key cannot be empty, unless it comes with auto-key="true"')
    check_key(element, item.key, suffix)
    if version := attributes.get("version"):
        item.version = int(version)
    if flag(attributes.get("absent")):
        if item.version:
            raise invalid(element, "an absent item has no version, so give either absent or version")
        item.version = NO_VERSION
    if ttl := attributes.get("ttl"):
        item.ttl_ms = 0 if ttl.strip(XML_SPACE) == "none" else milliseconds(ttl)
    return item


def _counter(element: Element, attributes: dict[str, str]) -> Counter:
    if "by" not in attributes:
        raise invalid(element, "min and max go with by")
    if "encoding" in attributes or "value" in attributes or (element.text or "").strip(XML_SPACE):
        raise invalid(element, "a counter has by instead of a value")
    minimum = Decimal(attributes["min"]) if "min" in attributes else None
    maximum = Decimal(attributes["max"]) if "max" in attributes else None
    if minimum is not None and maximum is not None and minimum > maximum:
        raise invalid(element, "min is above max")
    return Counter(Decimal(attributes["by"]), minimum, maximum)


def _value(element: Element, attributes: dict[str, str], default: str | None = None) -> Scalar | None:
    value, text = attributes.get("value"), element.text
    if value is None:
        value = default if text is None else text
    elif text and text.strip(XML_SPACE):
        raise invalid(element, "a value is the value attribute or the element's text, not both")
    if value is None or "encoding" not in attributes:
        return value
    try:
        return base64.b64decode(value.encode().translate(None, XML_SPACE.encode()), validate=True)
    except ValueError as error:
        raise invalid(element, f"the value is not base64: {error}") from None


def _row(element: Element, operation: str, request: Request) -> Item:
    given = element.values()
    is_plain = len(given) == 1 and 0 < len(given[0]) < SURELY_SHORT_KEY  # The XSD requires the key.
    item = Item(given[0]) if is_plain else _item(element, dict(element.items()), request)
    if operation not in WITH_VALUES:
        item.value = _picks(element)
        return item
    columns: dict[str, Scalar | None] = {}
    size = 0
    for column in element:
        given = column.values()
        name = given[0] if len(given) == 1 else column.attrib["cn"]
        if name in columns:
            raise invalid(column, f"column {name} stands twice in one row")
        if not name.isascii():
            checked_name(column, name)
        value = columns[name] = (column.text or "") if len(given) == 1 else _cell(column, operation, item)
        size += len(value or "")
    if size >= SURELY_SHORT_VALUE:
        _check_size(element, columns)
    item.value = columns
    return item


def _cell(column: Element, operation: str, row: Item) -> Scalar | None:
    """Adds a counter to the row, and returns None in place of its number, which is not known yet."""
    attributes = dict(column.items())
    if not COUNTING.isdisjoint(attributes):
        if operation == "add":
            raise invalid(column, "a counter goes with set and put")
        if flag(attributes.get("remove")):
            raise invalid(column, "a column that is removed has no counter")
        row.counters = row.counters or {}
        row.counters[attributes["cn"]] = _counter(column, attributes)
        return None
    if not flag(attributes.get("remove")):
        return _value(column, attributes, default="")
    if operation != "set":
        raise invalid(column, 'remove="true" goes with set; put and add write the whole row')
    if "value" in attributes or (column.text or "").strip(XML_SPACE):
        raise invalid(column, "a column that is removed has no value")
    return None


def _document(element: Element, operation: str, request: Request, depth_limit: int) -> Item:
    attributes = dict(element.items())
    item = _item(element, attributes, request)
    if "lease" in attributes:
        if operation != "set":
            raise invalid(element, "lease goes with set; put ends a lease")
        item.lease_ms = milliseconds(attributes["lease"])
    if flag(attributes.get("replace")):
        if operation != "set":
            raise invalid(element, "replace goes with set; put always writes the whole document")
        item.replaces = True
    if "lease-id" in attributes:
        if operation == "put":
            raise invalid(element, "lease-id goes with set and delete; put ends a lease")
        item.lease_id = attributes["lease-id"]
    if "field" in attributes or not COUNTING.isdisjoint(attributes):
        item.counters = _field_counter(element, attributes, depth_limit)
    elif operation in WITH_VALUES:
        _check_size(element, text := element.text or "")
        if len(text) > CHECKED_CHARACTERS and decoding_seconds(text) > CHECK_SECONDS and text.strip(XML_SPACE):
            item.value = text
            request.unchecked.append((item, element.sourceline))
        else:
            may_be_empty = not item.replaces and ("lease" in attributes or (operation == "set" and "ttl" in attributes))
            item.value = read_object(element, depth_limit, default="{}" if may_be_empty else "")
    return item


def _field_counter(element: Element, attributes: dict[str, str], depth_limit: int) -> dict[str, Counter]:
    if "field" not in attributes or "by" not in attributes:
        raise invalid(element, "a counter in a document needs both field and by")
    if flag(attributes.get("replace")):
        raise invalid(element, "a counter changes one field, so it goes without replace")
    if attributes["field"].count(".") >= depth_limit:
        raise Refusal(Error.LimitExceeded, f"JSON nests at most {depth_limit} levels deep", element.sourceline)
    return {attributes["field"]: _counter(element, attributes)}


def _picks(element: Element) -> dict[str, None]:
    return {checked_name(column, column.attrib["cn"]): None for column in element.iterchildren("col")}


def _range(element: Element, operation: str) -> Range:
    attributes = dict(element.items())
    named = element.iterchildren("entry", "row", "document")
    only = [Item(check_key(child, child.attrib["key"]), _picks(child)) for child in named]
    prefix, after, _ = (check_key(element, attributes.get(name, "")) for name in ("key", "after", "before"))
    # No key is empty, so after="" bounds nothing.
    bounded = prefix or after or "before" in attributes or only
    if operation == "delete" and not bounded and not flag(attributes.get("all")):
        raise invalid(element, 'this range would delete everything; if that is meant, say all="true"')
    return Range(
        str(element.tag),
        prefix,
        after or None,
        attributes.get("before"),
        flag(attributes.get("reverse")),
        optional_int(attributes.get("limit")),
        only,
        _picks(element),
        keys_only=element.tag == "entry-key-range",
    )


def check_key(element: Element, key: str, suffix: int = 0) -> str:
    if size_of(key) + suffix > limits.KEY_BYTES:
        note = f", {suffix} of them the automatic suffix" if suffix else ""
        raise Refusal(Error.LimitExceeded, f"a key holds at most {limits.KEY_BYTES:,} bytes{note}", element.sourceline)
    return key


def _check_size(element: Element, value: Scalar | dict[str, Scalar | None]) -> None:
    if size_of(value) > limits.VALUE_BYTES:
        raise Refusal(Error.LimitExceeded, "a value, row or document holds at most 4 MiB", element.sourceline)


def check_whole(request: Request, root: Element) -> None:
    if request.continue_on_failure:
        raise invalid(root, f"{WHOLE} cannot continue on failure")
    alone = [each.name for each in request.operations if each.query and OPERATIONS[each.name].stores_own_reply]
    if alone and not request.atomic:
        if len(request.operations) > 1:
            raise invalid(root, f"under an Idempotency-Key, a {alone[0]} must be the request's only operation")
        return
    whole = "a transaction" if request.parts else WHOLE
    count = value_bytes = 0
    key_bytes = len(request.auto_keyed) * limits.AUTO_KEY_SUFFIX_BYTES
    for operation in request.operations:
        if operation.query:
            what = 'a request with atomic="true"' if operation.name in alone and not request.parts else whole
            raise Refusal(Error.InvalidRequest, f"{what} cannot hold {operation.name}", operation.line)
        for part in operation.parts:
            if isinstance(part, Range):
                raise Refusal(Error.InvalidRequest, f"{whole} cannot hold a range", operation.line)
            count += len(part)
            key_bytes += sum(size_of(item.key) for item in part)
            value_bytes += sum(size_of(item.value) for item in part)
        for used, limit, what in (
            (max(count, len(request.operations)), limits.ATOMIC_ITEMS, "1,000 items"),
            (key_bytes, limits.ATOMIC_KEY_BYTES, "256 KiB of keys"),
            (value_bytes, limits.ATOMIC_VALUE_BYTES, "4 MiB of values"),
        ):
            if used > limit:
                raise Refusal(Error.LimitExceeded, f"{whole} holds at most {what}", operation.line)


# A character takes at most four bytes, so anything shorter than this needs no measuring.
SURELY_SHORT_KEY = limits.KEY_BYTES // 4
SURELY_SHORT_VALUE = limits.VALUE_BYTES // 4

TYPES = {tag: data_type for data_type, tag in ITEM_KINDS.items()}


def _xpath(path: str) -> Callable[[Element], Any]:
    return etree.XPath(path, regexp=False, smart_strings=False)


_keys = {tag: _xpath(f"{tag}/@key") for tag in TYPES}
_values = _xpath("entry/@value")
_content = _xpath("count(*/@*) + count(*/node())")


def plain_items(operation: Element, writes: bool) -> tuple[str, list[Item]] | None:
    """Returns the data type and items, or None if they need the slow path. The XSD ensures that each has a key."""
    if not (count := len(operation)):
        return None
    first = operation[0]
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
