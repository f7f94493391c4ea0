"""Reads the attributes that several kinds of document share. The XSD has already checked their spelling."""

import math
import unicodedata
from decimal import Decimal
from typing import TypeVar

from ads.model.dataspaces import KEY_VALUE, Reference
from ads.parse.trees import Element, invalid
from ads.parse.validation import NAME_HINT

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
    """The XSD checks the ASCII characters of a name; this checks the others."""
    if name and not name.isascii():
        for character in name:
            if not is_name_character(character):
                raise invalid(element, f"the name {name!r} holds U+{ord(character):04X}; a name is {NAME_HINT}")
    return name


def reference(element: Element, name: str, attributes: dict[str, str]) -> Reference:
    if len(attributes) == 1 and name.isascii():
        return Reference(name)
    kind = attributes.get("data-type")
    return Reference(
        checked_name(element, name),
        attributes.get("owner"),
        optional_flag(attributes.get("private")),
        kind and data_type(kind),
    )
