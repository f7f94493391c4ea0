"""Writes a reply whose root carries an error."""

from ads.model.errors import Failure
from ads.model.names import NAME
from ads.render.markup import attributes, document, failed_element


def render_refusal(tag: str, failure: Failure, root: dict[str, str]) -> bytes:
    """`root` has the request's attributes. They may be invalid, so only what is valid in a reply is echoed."""
    echoed: dict[str, str | None] = {}
    if tag == "ADS-admin":
        echoed["function"] = root.get("function")
    elif NAME.fullmatch(name := root.get("dataspace", "")):
        echoed["dataspace"] = name
    echoed["conversation-id"] = root.get("conversation-id")
    return document(failed_element(tag, attributes(echoed), failure))
