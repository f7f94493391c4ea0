"""Check the URLs of a client's nodes, find the proxy for each, and choose which node to call next."""

import base64
import ipaddress
import math
import os
import time
from collections.abc import Iterable
from urllib.parse import SplitResult, quote, unquote, urlsplit

from msgspec import Struct

from ads.client import errors

DEFAULT_URL = "http://127.0.0.1:8642"
DEFAULT_PORTS = {"http": 80, "https": 443}
SUSPECT_SECONDS = 30
"""For this long after a node fails, the client does not abandon a slow node in its favour."""


class Proxy(Struct, frozen=True):
    url: str
    """The URL has no user or password, so that a message may show it."""

    headers: dict[str, str]


class Node:
    def __init__(self, url: str, proxy: Proxy | None) -> None:
        self.url, self.proxy = url, proxy
        self.split_url = urlsplit(url)
        self.is_tls = self.split_url.scheme == "https"
        self.failed_at = self.answered_at = -math.inf

    def __str__(self) -> str:
        return f"{self.url} (through the proxy {self.proxy.url})" if self.proxy else self.url

    def __reduce__(self) -> tuple[object, ...]:
        """Leave out the times, since the monotonic clock means nothing on another machine."""
        return Node, (self.url, self.proxy)

    @property
    def proxy_headers(self) -> dict[str, str]:
        """Return the proxy's headers for a request. With TLS they go on the tunnel, or the node would see them."""
        return self.proxy.headers if self.proxy and not self.is_tls else {}

    @property
    def is_suspect(self) -> bool:
        return time.monotonic() - self.failed_at < SUSPECT_SECONDS

    def note_failure(self) -> None:
        self.failed_at = time.monotonic()


def preferred_node(nodes: list[Node]) -> Node:
    """Return the node that failed longest ago, so that a client stays with a node until it fails too."""
    return nodes[0] if len(nodes) == 1 else min(nodes, key=lambda node: node.failed_at)


def checked_urls(given: str | Iterable[str] | None) -> list[str]:
    """Validate the nodes' URLs. A string may hold several, separated by commas. The default is $ADS_URL."""
    if given is None or isinstance(given, str):
        given = filter(str.strip, (given or os.environ.get("ADS_URL") or DEFAULT_URL).split(","))
    if not (urls := list(dict.fromkeys(map(_checked_url, given)))):
        raise errors.InvalidRequest("give at least one URL")
    return urls


def _checked_url(url: str) -> str:
    if (split_url := _split_http_url(url)) and not split_url.username:
        return split_url._replace(path=quote(split_url.path, safe="/%:@!$&'()*+,;=")).geturl()
    raise errors.InvalidRequest(f"the URL must look like {DEFAULT_URL}")


def _split_http_url(url: str) -> SplitResult | None:
    try:
        split_url = urlsplit(url.strip().rstrip("/"))
        return split_url if split_url.scheme in DEFAULT_PORTS and split_url.hostname and split_url.port != 0 else None
    except ValueError:
        return None


def address_of(split_url: SplitResult) -> tuple[str, int]:
    return split_url.hostname or "", split_url.port or DEFAULT_PORTS[split_url.scheme]


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host == "localhost" or _is_within(host, "127.0.0.0/8") or _is_within(host, "::1")


def _is_within(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False)
    except ValueError:
        return False


def proxy_for(url: str) -> Proxy | None:
    """Choose a URL's proxy from $HTTP_PROXY, $HTTPS_PROXY and $NO_PROXY, in either letter case."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass  # urllib.request is slow to import.

    node, settings = urlsplit(url), getproxies()
    if not (setting := settings.get(node.scheme)) or proxy_bypass(node.netloc):
        return None
    if any(_is_within(node.hostname or "", entry) for entry in settings.get("no", "").split(",")):
        return None
    setting = setting if "://" in setting else f"http://{setting}"
    split_url = _split_http_url(setting)
    if is_loopback(url) and not (split_url and is_loopback(setting)):  # A proxy elsewhere would reach its own machine.
        return None
    if not split_url:
        raise errors.InvalidRequest(f"${node.scheme.upper()}_PROXY must look like http://proxy.example.com:3128")
    credentials = base64.b64encode(unquote(f"{split_url.username}:{split_url.password or ''}").encode()).decode()
    headers = {"Proxy-Authorization": f"Basic {credentials}"} if split_url.username else {}
    return Proxy(f"{split_url.scheme}://{split_url.netloc.rpartition('@')[2]}", headers)
