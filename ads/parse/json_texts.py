"""Checks the JSON that stands in XML elements."""

from ads.model import json_schemas
from ads.model.errors import Refusal
from ads.model.json_values import checked_object
from ads.model.limits import Limits
from ads.parse.trees import Element, invalid


def read_object(element: Element, depth_limit: int, default: str = "") -> str:
    try:
        return checked_object(element.text or "", depth_limit, default)
    except Refusal as refusal:
        raise Refusal(refusal.error, f"{element.tag!s}: {refusal.message}", element.sourceline) from None


def read_json_schema(element: Element) -> str:
    text = read_object(element, Limits().request_depth)
    if fault := json_schemas.fault_in(text):
        raise invalid(element, f"this is no JSON Schema that stands by itself: {fault}")
    return text
