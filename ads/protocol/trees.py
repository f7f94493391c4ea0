"""Parses bytes into a valid XML tree, or raises a refusal that names the line and the cause."""

import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn
from xml.parsers import expat

from lxml import etree

from ads.model.errors import Error, Refusal
from ads.model.limits import KIB, TABLE_COLUMNS, Limits
from ads.operations.table import OPERATIONS
from ads.protocol.schemas import Element, Invalid, schema_text, shorten

PIECE_BYTES = 64 * KIB
BRIEF_BYTES = 256 * KIB
WIDE_ELEMENTS = 10_000
WIDE_DECLARATION = re.compile(
    rb"""<\?xml[^>]{,99}encoding\s*=\s*["'](utf-?(?:16|32)\w*|ucs-?[24]|unicode)["']""", re.IGNORECASE
)
"""A declaration that matches is readable as ASCII, and so cannot be in the encoding that it names."""
WITH_ITEMS = frozenset(name for name, kind in OPERATIONS.items() if kind.content != "query")

# huge_tree is on because a legal 4 MiB value full of escapes exceeds libxml2's limit for one node.
# With resolve_entities off, a fed parser would skip an undefined entity and start a new document.
OPTIONS: dict[str, Any] = {
    "resolve_entities": "internal",
    "no_network": True,
    "remove_comments": True,
    "remove_pis": True,
    "collect_ids": False,
    "huge_tree": True,
}


class _PerThread(threading.local):
    """A parser and a compiled schema each have one error log, so every thread needs its own."""

    def __init__(self) -> None:
        self.parser = etree.XMLParser(**OPTIONS)
        self.schemas: dict[str, etree.XMLSchema] = {}


_local = _PerThread()


def is_brief(body: bytes, limits: Limits) -> bool:
    """Says whether the body can be parsed and validated in one go. Any other is checked for limits as it is read."""
    if (fit := len(body) // 3) <= WIDE_ELEMENTS and fit <= limits.request_items:  # An element is at least <a>.
        return True
    return len(body) <= BRIEF_BYTES and body.count(b"<") <= min(WIDE_ELEMENTS, limits.request_items)


def parse(body: bytes, limits: Limits) -> Element:
    if not is_brief(body, limits):
        *_, whole = growing_tree(body, limits)
        assert whole is not None
        return whole
    try:
        root: Element = etree.fromstring(body, _local.parser)
    except etree.XMLSyntaxError as error:
        raise _malformed(error, body, limits) from None
    if not body.startswith(b"<ADS-"):  # Otherwise nothing precedes the root.
        _check_doctype(root, body)
    return root


def growing_tree(body: bytes, limits: Limits) -> Iterator[Element | None]:
    """Yields the root, or None before it begins, after each piece of the body. Raises at the first limit exceeded."""
    parser = etree.XMLPullParser(("start", "end"), **OPTIONS)
    root, has_rows = None, False
    depth = items = operations = columns = 0
    try:
        for offset in range(0, len(body), PIECE_BYTES):
            parser.feed(body[offset : offset + PIECE_BYTES])
            for event, element in parser.read_events():
                assert isinstance(element, Element)
                if event == "end":
                    depth -= 1
                    continue
                depth += 1
                if depth == 1:
                    _check_doctype(root := element, body)
                elif depth == 2:
                    operations, has_rows = operations + 1, element.tag in WITH_ITEMS
                elif depth > limits.request_depth:
                    raise _too_deep(limits, element.sourceline)
                elif depth == 4 and has_rows and columns < TABLE_COLUMNS and element.tag == "col":
                    columns += 1
                else:
                    items, columns = items + 1, columns * (depth > 3)
                if items > limits.request_items or operations > limits.request_items:
                    message = f"a request holds at most {limits.request_items:,} items"
                    raise Refusal(Error.LimitExceeded, message, element.sourceline)
            if offset + PIECE_BYTES < len(body):
                yield root
        yield parser.close()
    except etree.XMLSyntaxError as error:
        raise _malformed(error, body, limits) from None


def _malformed(error: etree.XMLSyntaxError, body: bytes, limits: Limits) -> Refusal:
    _refuse_doctype(body)
    if declared := WIDE_DECLARATION.match(body):
        message = (
            f"the XML declaration names the encoding {declared[1].decode()}, but the bytes are not in it; "
            'if they are UTF-8, declare encoding="utf-8" or leave the declaration out'
        )
        return Refusal(Error.InvalidRequest, shorten(message), 1)
    if "Excessive depth" in error.msg:
        return _too_deep(limits, error.lineno)
    return Refusal(Error.InvalidRequest, shorten(f"malformed XML: {error.msg}"), error.lineno or 1)


def check_depth(root: Element, limits: Limits) -> None:
    """Only an invalid request, a query or an unknown operation can be deep, so only those need this check."""
    if deepest := root.xpath("/*" * (limits.request_depth + 1)):
        raise _too_deep(limits, deepest[0].sourceline)


def invalid(element: Element, message: str) -> Refusal:
    return Refusal(Error.InvalidRequest, message, element.sourceline)


def _too_deep(limits: Limits, line: int | None) -> Refusal:
    return Refusal(Error.LimitExceeded, f"elements nest at most {limits.request_depth} levels deep", line)


def _check_doctype(root: Element, body: bytes) -> None:
    if root.getroottree().docinfo.internalDTD is not None:
        _refuse_doctype(body)
        raise _doctype_refusal(1)


def _refuse_doctype(body: bytes) -> None:
    """Finds a DOCTYPE with expat, since lxml tells neither its line nor that it was the cause of an error."""
    parser = expat.ParserCreate()

    def found(*_: object) -> NoReturn:
        raise _doctype_refusal(parser.CurrentLineNumber) from None

    parser.StartDoctypeDeclHandler = found
    with suppress(expat.ExpatError, ValueError, LookupError):
        parser.Parse(body[:PIECE_BYTES])


def _doctype_refusal(line: int) -> Refusal:
    return Refusal(Error.InvalidRequest, "a DOCTYPE is not allowed", line)


def check_root(root: Element, name: str) -> None:
    if root.tag != name:
        raise invalid(root, shorten(f"the root element must be {name}, with no namespace, not {root.tag!s}"))


def validate(root: Element, schema_name: str, root_name: str, limits: Limits, *, is_narrow: bool = False) -> None:
    """Validates with libxml2. A tree `is_narrow` if it is known to have few elements."""
    check_root(root, root_name)
    if not (schema := _local.schemas.get(schema_name)):
        schema = _local.schemas[schema_name] = etree.XMLSchema(etree.fromstring(schema_text(schema_name)))
    if not is_narrow and root.xpath("count(.//*)") > WIDE_ELEMENTS:
        _cut_after_first_fault(root, schema)
    if not schema(root):
        check_depth(root, limits)
        error = schema.error_log[0]
        raise Invalid(schema_name, _element_at(root, error.path or ""), error.message, error.line)


def _element_at(root: Element, path: str) -> Element:
    """Matches prefixed names in libxml2's path as text, because XPath would need the prefixes declared."""
    return next(iter(root.xpath(re.sub(r"/([^/\[]+:[^/\[]+)", r"/*[name()='\1']", path) or ".")), root)


def _cut_after_first_fault(root: Element, schema: etree.XMLSchema) -> None:
    """Trims the tree after its first fault, since lxml counts siblings for each fault and a stream has no lines."""
    parser, data, begun = etree.XMLPullParser(("start",), schema=schema, **OPTIONS), etree.tostring(root), 0
    for offset in range(0, len(data), 4 * KIB):
        with suppress(etree.XMLSyntaxError):
            parser.feed(data[offset : offset + 4 * KIB])
        begun += len(list(parser.read_events()))
        if parser.feed_error_log:
            last = next(islice(root.iter(), begun, None), root)
            for element in (last, *last.iterancestors()):
                if (parent := element.getparent()) is not None:
                    del parent[parent.index(element) + 1 :]
            return


def check_content(node: Element, allowed: frozenset[str], user: str) -> None:
    """Refuses content that this use of the element would ignore, since one XSD type serves several uses."""
    for name in (*node.attrib, *(child.tag for child in node)):
        if name not in allowed:
            raise invalid(node, f"{user} takes no {name!s} in {node.tag!s}")
