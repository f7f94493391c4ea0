"""Writes a reply whose root carries an error."""

import re

from ads.model.errors import Failure
from ads.render.markup import attributes, document, failed_element

NAME = re.compile(r"[\w.-]{1,128}")


def render_refusal(tag: str, failure: Failure, root: dict[str, str]) -> bytes:
    """`root` has the request's attributes. They may be invalid, so only what is valid in a reply is echoed."""
    echoed: dict[str, str | None] = {}
    if tag == "ADS-admin":
        echoed["function"] = root.get("function")
    elif NAME.fullmatch(name := root.get("dataspace", "")):
        echoed["dataspace"] = name
    echoed["conversation-id"] = root.get("conversation-id")
    return document(failed_element(tag, attributes(echoed), failure))
