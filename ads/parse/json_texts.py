"""Checks the JSON that stands in XML elements."""

from ads.execute import documents
from ads.model.errors import Refusal
from ads.model.json_values import checked_object
from ads.model.limits import Limits
from ads.parse.trees import Element, invalid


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
