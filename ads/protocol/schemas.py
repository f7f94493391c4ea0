"""Loads the published XSDs, and explains violations of them in plain words.

xmlschema validates config files and manifests. It is too slow for requests, which libxml2 validates, so there it
only explains a fault that libxml2 has found. It is imported on first use, since most workers never need it.
"""

import re
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from io import BytesIO
from typing import TYPE_CHECKING, Any

from lxml import etree

from ads.model.errors import Error, Refusal

if TYPE_CHECKING:
    import xmlschema

Element = etree._Element

PUBLISHED = ("request", "response", "admin", "event", "config", "package")
INCLUDE = "{http://www.w3.org/2001/XMLSchema}include"
MESSAGE_CHARACTERS = 400
ATTRIBUTES = 32
"""No valid element has this many attributes, and lxml takes quadratic time to list very many."""
SIBLINGS = 8
"""An excerpt keeps this many of the elements before a fault, which is all that any content model needs."""
BAD_VALUE = re.compile(r"attribute ([^\s=]+)=")
BUILT_IN = {"boolean": "true or false", "positiveInteger": "a positive integer"}


@cache
def schema_text(name: str) -> bytes:
    """Inlines an XSD's includes, so that a client needs only one file. The XSD must name indirect includes too."""
    schema = _load(f"{name}.xsd")
    for include in schema.findall(INCLUDE):
        schema.remove(include)
        schema.extend(part for part in _load(include.attrib["schemaLocation"]) if part.tag != INCLUDE)
    return etree.tostring(schema.getroottree(), xml_declaration=True, encoding="UTF-8")


def _load(file_name: str) -> Element:
    return etree.fromstring(files("ads_xsd").joinpath(file_name).read_bytes())


@cache
def _schema(name: str) -> "xmlschema.XMLSchema10":
    import xmlschema

    return xmlschema.XMLSchema10(BytesIO(schema_text(name)))


class Invalid(Refusal):
    """libxml2 has found a fault. The message is in its words until `explained` is called, which may take a moment."""

    def __init__(self, schema_name: str, faulty: Element, message: str, line: int) -> None:
        super().__init__(Error.InvalidRequest, shorten(message), line)
        self._schema_name, self._line, self._excerpt = schema_name, line, etree.tostring(_excerpt(faulty))

    def explained(self) -> Refusal:
        fault = first_fault(etree.fromstring(self._excerpt, etree.XMLParser(huge_tree=True)), self._schema_name)
        return Refusal(Error.InvalidRequest, fault[1], self._line) if fault else self


def emptied(element: Element) -> Element:
    copy = element.makeelement(element.tag, {name: element.attrib[name] for name in element.keys()[:ATTRIBUTES]})
    copy.sourceline = min(element.sourceline or 1, 2**16 - 1)  # type: ignore[misc]
    return copy


def _excerpt(faulty: Element) -> Element:
    """Copies the path from the root to an element, so that explaining its fault takes no longer in a large tree."""
    copy = emptied(faulty)
    copy.text = "".join([faulty.text or "", *(child.tail or "" for child in faulty)])
    copy.extend(_placeholder(child) for child in faulty[:SIBLINGS])
    for parent in faulty.iterancestors():
        child, copy = copy, emptied(parent)
        copy.extend([*map(_placeholder, parent[: min(parent.index(faulty), SIBLINGS)]), child])
        faulty = parent
    return copy


def _placeholder(element: Element) -> Element:
    """Returns a placeholder for an element that matters only as a part of its parent's content."""
    return element.makeelement(element.tag, {"{urn:ads}skipped": ""})


def first_fault(root: Element, schema_name: str) -> tuple[Element, str] | None:
    declarations: dict[object, Any] = {}

    def visit(element: Any, declaration: Any) -> bool:
        declarations[element] = declaration
        return "{urn:ads}skipped" in element.attrib

    error: Any = next(_schema(schema_name).iter_errors(root, validation_hook=visit), None)  # type: ignore[arg-type]
    if error is None:
        return None
    element, declaration = error.elem, declarations[error.elem]
    location, cause = f"Element '{element.tag}'", error.reason
    if match := BAD_VALUE.match(cause):
        location += f", attribute '{match[1]}'"
        cause = _what_it_takes(declaration.attributes.get(match[1]), element.get(match[1])) or cause
    elif error.validator is declaration.attributes:
        cause = _wrong_attribute(element, declaration.attributes) or cause
    elif "child elements" in cause:
        cause = "it takes no text here" if "character data" in cause else "it takes no elements"
    elif cause.startswith(("Unexpected child", "The content of element")):
        child = error.invalid_child
        known = [each.name for each in declaration.iterchildren() if each.name]
        cause, element = _wrong_child(child, known), element if child is None else child
    elif declaration.type.is_simple():
        cause = _what_it_takes(declaration, element.text or "") or cause
    return element, shorten(f"{location}: {cause}.")


def _what_it_takes(declaration: Any, value: str) -> str | None:
    kind = declaration.type if declaration is not None else None
    while kind is not None:
        if kind.enumeration:
            return f"{value!r} is none of {', '.join(map(repr, kind.enumeration))}"
        if kind.schema.meta_schema is None:  # The type is one of XSD's own.
            return f"it takes {BUILT_IN.get(kind.local_name, f'an XSD {kind.local_name}')}"
        if kind.annotation:
            return f"it takes {kind.annotation}"
        kind = kind.base_type
    return None


def _wrong_attribute(element: Element, declared: Any) -> str | None:
    for name in element.keys()[:ATTRIBUTES]:
        if name not in declared and not name.startswith("{http://www.w3.org/2001/XMLSchema-instance}"):
            return f"it takes no attribute '{name}'{_suggestion(name, list(declared))}"
    return next(
        (f"it needs the attribute '{name}'" for name in declared.iter_required() if name not in element.attrib), None
    )


def _wrong_child(child: Element | None, known: list[str]) -> str:
    if child is None:
        return f"it needs one of the elements {', '.join(known)}"
    if child.tag in known:
        return f"it takes no further '{child.tag!s}' here"
    return f"it takes no element '{child.tag!s}'{_suggestion(str(child.tag), known)}"


def _suggestion(name: str, known: list[str]) -> str:
    if close := get_close_matches(name[:MESSAGE_CHARACTERS], known, n=1, cutoff=0.7):
        return f", but it takes '{close[0]}'"
    return f", only {', '.join(known)}" if known else ""


def shorten(message: str) -> str:
    half = MESSAGE_CHARACTERS // 2
    return message if len(message) <= MESSAGE_CHARACTERS else f"{message[:half]}…{message[-half:]}"
