"""Validates a tree against an XSD, and explains the first fault."""

import re
from contextlib import suppress
from itertools import islice

from lxml import etree

from ads.model.errors import Error, Refusal
from ads.model.limits import KIB, Limits
from ads.parse.schemas import compiled_schema
from ads.parse.trees import OPTIONS, WIDE_ELEMENTS, Element, check_depth, invalid, shorten

NAME_HINT = "1 to 128 letters, digits, '_', '-' and '.'"
SERVICE_HINT = "1 to 64 ASCII letters, digits, '_' and '-'"
RIGHTS_HINT = "letters such as CR, or four binary digits in the order CRUD such as 1100"
HINTS = {
    **dict.fromkeys(
        ("dataspace", "table", "cn", "name", "id", "listener-id", "instance-id", "system-instance"), NAME_HINT
    ),
    **dict.fromkeys(("service name", "category", "service-category", "service-name"), SERVICE_HINT),
    **dict.fromkeys(("data-crud", "schema-crud", "dataspace-crud"), RIGHTS_HINT),
    **dict.fromkeys(("data-type", "space-type name"), "key-value, column or document"),
    **dict.fromkeys(("version", "limit"), "a positive integer"),
    **dict.fromkeys(("by", "min", "max"), "an integer"),
    **dict.fromkeys(("max-bytes", "max-requests-per-second"), "a whole number in plain digits, or 0 for no limit"),
    **dict.fromkeys(("wait", "lease"), "a number of seconds"),
    "lease-id": "the lease-id that take gave",
    "owner": "a service, written Category.Name",
    "key": "at least one character",
    "ttl": "a positive number of seconds, up to a hundred years",
    "endpoint": "an http or https URL",
}
BAD_ATTRIBUTE = re.compile(r"Element '([^']+)', attribute '([^']+)': (?!The attribute)")
NOT_LISTED = re.compile(r"\[facet 'enumeration'\] The value ('.*') is not an element of the set \{(.*)\}", re.DOTALL)


def validate(root: Element, schema_name: str, root_name: str, limits: Limits, *, is_narrow: bool = False) -> None:
    if root.tag != root_name:
        message = f"the root element must be {root_name}, with no namespace, not {root.tag!s}"
        raise Refusal(Error.InvalidRequest, shorten(message), root.sourceline)
    schema = compiled_schema(schema_name)
    if not is_narrow and root.xpath("count(.//*)") > WIDE_ELEMENTS:
        _cut_after_first_fault(root, schema)
    if schema(root):
        return
    check_depth(root, limits)
    error = schema.error_log[0]
    message = NOT_LISTED.sub(r"\1 is none of \2", error.message)
    if match := BAD_ATTRIBUTE.match(message):
        element, attribute = match.groups()
        if hint := HINTS.get(f"{element} {attribute}") or HINTS.get(attribute):
            message = f"Element '{element}', attribute '{attribute}': it takes {hint}."
    elif "Character content other than whitespace" in message:
        message = f"{message.partition(':')[0]}: it takes no text here."
    raise Refusal(Error.InvalidRequest, shorten(message), error.line)


def _cut_after_first_fault(root: Element, schema: etree.XMLSchema) -> None:
    """For each fault in a tree, lxml counts the element's siblings. A stream has no such cost, but no lines either."""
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
    """One XSD type serves several uses, and what a use would ignore must not pass in silence."""
    for name in (*node.attrib, *(child.tag for child in node)):
        if name not in allowed:
            raise invalid(node, f"{user} takes no {name!s} in {node.tag!s}")
