"""Sends a body, retries where that is safe, and raises what stands on the reply's root."""

import os
import random
import re
import threading
import time
from collections.abc import Iterator, Mapping
from enum import Enum
from urllib.parse import urlencode

from lxml import etree
from lxml.etree import _Element as Element

from ads.client import errors
from ads.client.transport import Download, Lost, NotSent, Transport, Untrusted
from ads.render.markup import NOT_XML

REPLY_TAGS = ("ADS-response", "ADS-admin")
NOTHING_HAPPENED = (errors.Unavailable, errors.RateLimited)


class Repeat(Enum):
    """Whether a request may be sent again when its reply is lost."""

    HARMLESS = 1
    UNDER_A_KEY = 2
    NEVER = 3


class _Parser(threading.local):
    def __init__(self) -> None:
        self.parser = etree.XMLParser(huge_tree=True, resolve_entities=False, collect_ids=False)


_local = _Parser()


def parse(data: bytes) -> Element:
    return etree.fromstring(data, _local.parser)


def with_query(path: str, parameters: Mapping[str, object]) -> str:
    """Those that are None are left out."""
    given = {name: int(it) if isinstance(it, bool) else it for name, it in parameters.items() if it is not None}
    return f"{path}?{urlencode(given)}"


def pauses(longest: float = 1) -> Iterator[float]:
    pause = 0.02
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, longest)


class Session:
    def __init__(self, url: str, token: str, transport: Transport, timeout: float, retry_seconds: float) -> None:
        self.url = url
        self.transport = transport
        self.timeout = timeout
        self._retry_seconds = retry_seconds
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/xml"}

    async def call(self, path: str, text: str, repeat: Repeat, wait: float = 0) -> Element:
        """`wait` is how long the service may hold the request, beyond the usual timeout."""
        try:
            return await self.send(path, text.encode(errors="surrogatepass"), repeat, wait)
        except errors.InvalidRequest as error:
            if found := NOT_XML.search(text):
                message = f"text cannot hold U+{ord(found[0]):04X}; a value that needs it must be bytes"
            else:
                message = re.sub(r"^line \d+: ", "", error.message)  # The caller has written no XML.
            raise errors.InvalidRequest(message) from None

    async def send(self, path: str, body: bytes, repeat: Repeat, wait: float = 0) -> Element:
        headers = self._headers
        if repeat is Repeat.UNDER_A_KEY and self._retry_seconds:
            headers = headers | {"Idempotency-Key": os.urandom(16).hex()}
        give_up, in_doubt, waits = 0.0, False, None
        while True:
            at_least = 0.0
            try:
                status, reply_headers, data = await self.transport.post(path, body, headers, self.timeout + wait)
                root = _reply(status, data)
                if root.get("error") is None:
                    return root
                if root.tag == "ADS-response" and root.get("error") == "DoesNotExist":  # Not an item: the route.
                    raise errors.AdsError(f"ADS serves nothing at {self.url}{path}; check the URL")
                error, at_least = errors.error_of(root), float(reply_headers.get("Retry-After", 0))
            except (NotSent, Untrusted, Lost) as cause:
                unknown = isinstance(cause, Lost) and repeat is not Repeat.HARMLESS
                error = self.unreachable(cause, errors.OutcomeUnknown if unknown else errors.Unavailable)
            unsure = isinstance(error, errors.OutcomeUnknown)
            in_doubt = in_doubt or unsure
            give_up, waits = give_up or time.monotonic() + self._retry_seconds, waits or pauses()
            pause = max(next(waits), at_least)
            may_retry = isinstance(error, NOTHING_HAPPENED) or (unsure and repeat is not Repeat.NEVER)
            if not may_retry or isinstance(error.__cause__, Untrusted) or time.monotonic() + pause > give_up:
                if in_doubt and not unsure:
                    raise errors.OutcomeUnknown(f"a reply was lost, and then: {error}") from error
                raise error
            await self.transport.sleep(pause)

    async def upload(self, path: str, pieces: Iterator[bytes], quiet_seconds: float) -> Element:
        """Once, since the pieces cannot be had again."""
        headers = self._headers | {"Content-Type": "application/octet-stream"}
        try:
            status, _, data = await self.transport.post(path, pieces, headers, quiet_seconds)
            if (root := _reply(status, data)).get("error"):
                raise errors.error_of(root)
        except (NotSent, Untrusted, Lost) as cause:
            kind = errors.OutcomeUnknown if isinstance(cause, Lost) else errors.Unavailable
            raise self.unreachable(cause, kind) from cause
        return root

    async def download(self, path: str, quiet_seconds: float) -> Download:
        """Raises what the service answers, unless that is a 200."""
        try:
            download = await self.transport.get(path, self._headers, quiet_seconds)
            if download.status != 200:
                raise errors.error_of(_reply(download.status, await read_all(download)))
        except (NotSent, Untrusted, Lost) as cause:
            raise self.unreachable(cause) from cause
        return download

    def unreachable(self, cause: Exception, kind: type[errors.AdsError] = errors.Unavailable) -> errors.AdsError:
        error = kind(f"no answer from ADS at {self.url}: {cause}")
        error.__cause__ = cause
        return error


async def read_all(download: Download) -> bytes:
    chunks = []
    try:
        while chunk := await download.read():
            chunks.append(chunk)
    finally:
        download.close()
    return b"".join(chunks)


def _reply(status: int, data: bytes) -> Element:
    """Anything but ADS's own reply comes from a proxy, or from a server that is not ADS."""
    try:
        if (root := parse(data)).tag in REPLY_TAGS:
            return root
    except etree.XMLSyntaxError:
        pass
    if status >= 500:
        raise Lost(f"HTTP status {status}")
    raise errors.AdsError(f"the answer, with HTTP status {status}, is not from ADS; check the URL")
