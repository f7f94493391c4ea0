"""Reads the attributes that several kinds of document share. The XSD has already checked their spelling."""

import math
import unicodedata
from decimal import Decimal
from typing import TypeVar

from ads.model.dataspaces import KEY_VALUE, Reference
from ads.model.errors import Refusal
from ads.model.json_values import checked_object
from ads.model.limits import Limits
from ads.model.spellings import NAME_HINT
from ads.protocol.schemas import Element
from ads.protocol.trees import invalid
from ads.query import documents

NameT = TypeVar("NameT", str, str | None)


def flag(text: str | None) -> bool:
    return text is not None and text.strip() in ("true", "1")


def optional_flag(text: str | None) -> bool | None:
    return None if text is None else flag(text)


def optional_int(text: str | None) -> int | None:
    return None if text is None else int(text)


def milliseconds(seconds: str) -> int:
    return math.ceil(Decimal(seconds) * 1000)


def data_type(text: str) -> str:
    lower = text.lower()
    return KEY_VALUE if lower == "keyval" else lower


def is_name_character(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] in "LM" or category == "Nd" or character in "_-."


def checked_name(element: Element, name: NameT) -> NameT:
    """Checks the non-ASCII characters of a name, since the XSD checks only the ASCII ones."""
    if name and not name.isascii():
        for character in name:
            if not is_name_character(character):
                raise invalid(element, f"the name {name!r} holds U+{ord(character):04X}; a name is {NAME_HINT}")
    return name


def reference(element: Element, name: str, attributes: dict[str, str]) -> Reference:
    kind = attributes.get("data-type")
    return Reference(
        checked_name(element, name),
        attributes.get("owner"),
        optional_flag(attributes.get("private")),
        kind and data_type(kind),
    )


def read_object(element: Element, depth_limit: int, default: str = "") -> str:
    try:
        return checked_object(element.text or "", depth_limit, default)
    except Refusal as refusal:
        raise _located(refusal, str(element.tag), element.sourceline) from None


def read_costly_object(text: str, depth_limit: int, tag: str, line: int | None) -> str:
    try:
        return documents.checked_object(text, depth_limit)
    except Refusal as refusal:
        raise _located(refusal, tag, line) from None


def read_json_schema(element: Element) -> str:
    """This waits for the sandbox, so a server calls it from a thread or through an Offloader."""
    text = read_costly_object(element.text or "", Limits().request_depth, str(element.tag), element.sourceline)
    if fault := documents.fault_in_schema(text):
        raise invalid(element, f"this is no JSON Schema that stands by itself: {fault}")
    return text


def _located(refusal: Refusal, tag: str, line: int | None) -> Refusal:
    return Refusal(refusal.error, f"{tag}: {refusal.message}", line)
