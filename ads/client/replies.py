"""Parse and print replies, and tell ADS's own from the answer of a proxy or of some other server."""

import math
import threading
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

from lxml import etree
from lxml.etree import _Element as Element

from ads.client import errors
from ads.client.nodes import Node
from ads.client.transport import Lost
from ads.protocol.markup import DECLARATION

REPLY_TAGS = ("ADS-response", "ADS-transaction", "ADS-admin")
PROXY_REFUSALS: dict[int, type[errors.AdsError]] = {
    HTTPStatus.UNAUTHORIZED: errors.Unauthenticated,
    HTTPStatus.FORBIDDEN: errors.AccessDenied,
    HTTPStatus.PROXY_AUTHENTICATION_REQUIRED: errors.Unauthenticated,
    HTTPStatus.REQUEST_TIMEOUT: errors.Unavailable,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: errors.LimitExceeded,
    HTTPStatus.REQUEST_URI_TOO_LONG: errors.LimitExceeded,
    HTTPStatus.MISDIRECTED_REQUEST: errors.Unavailable,
    HTTPStatus.TOO_EARLY: errors.Unavailable,
    HTTPStatus.TOO_MANY_REQUESTS: errors.RateLimited,
    HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE: errors.LimitExceeded,
}
"""These statuses prove that ADS never got the request. A 5xx does not: some proxies say 503 for a node that died."""


class WrongUrl(errors.AdsError):
    """Something answers at the URL, but not with ADS's protocol."""


class _Parser(threading.local):
    def __init__(self) -> None:
        self.parser = etree.XMLParser(huge_tree=True, resolve_entities=False, collect_ids=False)


_local = _Parser()


def parse(data: bytes) -> Element:
    return etree.fromstring(data, _local.parser)


def parse_document(body: bytes) -> Element:
    """Parse XML that the caller wrote, so a syntax error is raised as InvalidRequest."""
    try:
        return parse(body)
    except etree.XMLSyntaxError as error:
        raise errors.InvalidRequest(f"malformed XML: {error.msg}") from None


def read_reply(node: Node, status: int, data: bytes) -> Element:
    """Return the reply's root, or raise its error. Raise Lost if the answer leaves open what ADS did."""
    try:
        root = parse(data)
    except etree.XMLSyntaxError:
        if status == HTTPStatus.OK and DECLARATION.startswith(data[: len(DECLARATION)]):
            raise Lost("the reply was cut short") from None
        root = None
    if root is None or root.tag not in REPLY_TAGS:
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise Lost(f"a proxy answered with HTTP status {_named(status)}")
        raise proxy_refusal(node, status) or WrongUrl(
            f"the answer of {node}, with HTTP status {_named(status)}, is not from ADS; check the URL"
        )
    if root.get("error") is None:
        return root
    if root.tag == "ADS-response" and root.get("error") == "DoesNotExist":  # This is about the route, not an item.
        raise WrongUrl(f"ADS serves nothing under {node}; check the URL")
    raise errors.error_of(root)


def proxy_refusal(node: Node, status: int) -> errors.AdsError | None:
    kind = PROXY_REFUSALS.get(status)
    return kind(f"a proxy refused the request to {node}, with HTTP status {_named(status)}") if kind else None


def _named(status: int) -> str:
    try:
        return f"{status} ({HTTPStatus(status).phrase})"
    except ValueError:
        return str(status)


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds to wait. The header holds seconds or a date, and anything else counts as 0."""
    text = headers.get("Retry-After", "0")
    try:
        seconds = parsedate_to_datetime(text).timestamp() - time.time() if "," in text else float(text)
    except ValueError:
        return 0
    return seconds if math.isfinite(seconds) else 0


def pretty(root: Element) -> str:
    """Return indented XML, with character references for whatever a terminal would act on."""
    text = etree.tostring(root, encoding="unicode", pretty_print=True).rstrip()
    return "\n".join(
        line if line.isprintable() else "".join(each if each.isprintable() else f"&#{ord(each)};" for each in line)
        for line in text.split("\n")
    )


def describe(element: Element) -> dict[str, Any]:
    """Convert an element to a dict of its name (`element`), its attributes, its `text` and its `children`."""
    content = {"text": element.text, "children": [describe(child) for child in element]}
    return {"element": element.tag, **element.attrib, **{name: value for name, value in content.items() if value}}
