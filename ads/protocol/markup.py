"""Writes text into XML so that any parser reads it back exactly."""

import base64
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from ads.model.errors import Failure

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>\n'

# A parser would normalise literal white space.
ESCAPES = (
    ("&", "&amp;"),
    ("<", "&lt;"),
    (">", "&gt;"),
    ('"', "&quot;"),
    ("\t", "&#9;"),
    ("\n", "&#10;"),
    ("\r", "&#13;"),
)
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def needs_escaping(text: str) -> bool:
    return "&" in text or "<" in text or ">" in text or '"' in text or "\t" in text or "\n" in text or "\r" in text


def escape(text: str) -> str:
    """Escapes an attribute or text. The text came out of XML, so it holds nothing that XML cannot carry."""
    if needs_escaping(text):
        for character, reference in ESCAPES:
            text = text.replace(character, reference)
    return text


def escape_text(text: str) -> str:
    """Escapes an element's text, but leaves quotes alone so that JSON stays readable."""
    if "&" in text or "<" in text or ">" in text or "\n" in text or "\r" in text:
        return escape(text).replace("&quot;", '"')
    return text


def to_base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def attributes(values: Mapping[str, object]) -> str:
    return "".join(f' {name}="{_text(value)}"' for name, value in values.items() if value is not None)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{Decimal(str(value)):f}" if isinstance(value, float) else escape(str(value))


def element(tag: str, values: Mapping[str, object], content: str = "") -> str:
    return f"<{tag}{attributes(values)}>{content}</{tag}>" if content else f"<{tag}{attributes(values)}/>"


def failed_element(tag: str, rendered_attributes: str, failure: Failure) -> str:
    # A message may quote a header or a broken body, and so hold characters that XML cannot carry.
    message = escape_text(NOT_XML.sub("\ufffd", failure.message))
    return f'<{tag}{rendered_attributes} error-code="{failure.error:d}" error="{failure.error.name}">{message}</{tag}>'


def document(root: str) -> bytes:
    return DECLARATION + root.encode() + b"\n"


def timestamp(milliseconds: int) -> str:
    return (EPOCH + timedelta(milliseconds=milliseconds)).isoformat(timespec="milliseconds")[:-6] + "Z"
