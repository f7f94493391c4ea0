"""Writes a reply whose root carries an error."""

import re

from ads.model.errors import Failure
from ads.protocol.documents import Element
from ads.protocol.markup import attributes, document, failed_element

NAME = re.compile(r"[\w.-]{1,128}")
ECHOED = ("dataspace", "function", "conversation-id")


def echo_of(root: Element | None) -> dict[str, str]:
    """Of a root that may be invalid. lxml takes quadratic time to give all of very many attributes."""
    return {} if root is None else {name: value for name in ECHOED if (value := root.get(name)) is not None}


def render_refusal(tag: str, failure: Failure, root: dict[str, str]) -> bytes:
    """`root` has the request's attributes. They may be invalid, so only what is valid in a reply is echoed."""
    echoed: dict[str, str | None] = {}
    if tag == "ADS-admin":
        echoed["function"] = root.get("function")
    elif NAME.fullmatch(name := root.get("dataspace", "")):
        echoed["dataspace"] = name
    echoed["conversation-id"] = root.get("conversation-id")
    return document(failed_element(tag, attributes(echoed), failure))
