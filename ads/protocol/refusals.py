"""Writes a reply whose root carries an error."""

import re

from ads.model.errors import Failure
from ads.protocol.documents import Element
from ads.protocol.markup import attributes, document, failed_element

NAME = re.compile(r"[\w.-]{1,128}")


def render_refusal(tag: str, failure: Failure, request: Element | None) -> bytes:
    """The request may be invalid, so only what is valid in a reply is echoed."""
    echoed: dict[str, str | None] = {}
    if request is not None:
        if tag == "ADS-admin":
            echoed["function"] = request.get("function")
        elif NAME.fullmatch(name := request.get("dataspace", "")):
            echoed["dataspace"] = name
        echoed["conversation-id"] = request.get("conversation-id")
    return document(failed_element(tag, attributes(echoed), failure))
