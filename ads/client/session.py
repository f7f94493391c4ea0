"""Send a request, and retry it on the same node or another where that is safe."""

import os
import random
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from enum import Enum
from functools import partial
from typing import TypeVar
from urllib.parse import urlencode

from lxml.etree import _Element as Element

from ads.client import errors
from ads.client.nodes import Node, preferred_node
from ads.client.replies import WrongUrl, proxy_refusal, read_reply, retry_after
from ads.client.transport import (
    CHECK_SECONDS,
    Action,
    Body,
    Download,
    Lost,
    NotSent,
    Transport,
    TunnelRefused,
    Untrusted,
)
from ads.protocol.markup import NOT_XML

T = TypeVar("T")

NO_EFFECT_ERRORS = (errors.Unavailable, errors.RateLimited)
HEALTH_SECONDS = 3
"""A node that leaves /healthz unanswered for this long counts as hung."""
KEY_SECONDS = 100
"""A write in doubt is retried only this long, since the service may forget its idempotency key after 120 s."""


class Retry(Enum):
    """This says whether a request may be sent again after a lost reply. A key is an Idempotency-Key."""

    IDEMPOTENT = 1
    NEEDS_KEY = 2
    NEVER = 3

    PREFERS_KEY = 4
    """Retrying a take loses nothing, but without a key it uses up one of the job's attempts."""


def with_query(path: str, parameters: Mapping[str, object]) -> str:
    """Append a query string to the path, leaving out the parameters that are None."""
    given = {name: int(it) if isinstance(it, bool) else it for name, it in parameters.items() if it is not None}
    return f"{path}?{urlencode(given)}"


def backoff_delays(longest: float = 1) -> Iterator[float]:
    pause = 0.02
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, longest)


class _Attempts:
    """This tracks the attempts at one request, and decides where and when to make the next."""

    def __init__(self, nodes: list[Node], policy: Retry, retry_seconds: float) -> None:
        self._nodes, self._policy, self._retry_seconds = nodes, policy, retry_seconds
        self._failures: dict[Node, errors.AdsError] = {}
        self._deadline, self._delays = 0.0, backoff_delays()
        # The monotonic clock stands still while a machine sleeps, and the service's clock does not.
        self._first_doubtful_send = time.time()
        self.reply_headers: Mapping[str, str] = {}
        self.in_doubt = False
        """This is true once an attempt may have written."""
        self.is_body_consumed = False
        """This is true once a streamed body has been read, so that it cannot be sent again."""

    def next_after(self, node: Node, error: errors.AdsError) -> tuple[Node, float]:
        """Return the next node to try and the pause before that, or raise the error if no attempt is left.

        Each node is tried at once, and then the attempts go on with pauses until `retry_seconds` have passed.
        """
        self.in_doubt |= isinstance(error, errors.OutcomeUnknown)
        self._deadline = self._deadline or time.monotonic() + self._retry_seconds
        pause, self.reply_headers = max(next(self._delays), retry_after(self.reply_headers)), {}
        untried = []
        if isinstance(error, errors.OutcomeUnknown | errors.Unavailable | WrongUrl):
            node.note_failure()
            self._failures[node] = error
            untried = [each for each in self._nodes if each not in self._failures]
            # One node's wrong URL or certificate is no reason to give up on the others.
            error = next(filter(_is_transient, (error, *self._failures.values())), error)
        pause = 0 if untried else pause
        may_retry = untried or (_is_transient(error) and time.monotonic() + pause <= self._deadline)
        if may_retry and self._is_safe_after(pause):
            if not self.in_doubt:
                self._first_doubtful_send = time.time() + pause
            return preferred_node(untried or self._nodes), pause
        if self.in_doubt and not isinstance(error, errors.OutcomeUnknown):
            raise errors.OutcomeUnknown(f"a reply was lost, and then: {error}") from error
        raise error

    def _is_safe_after(self, pause: float) -> bool:
        has_key = self._policy is not Retry.NEVER and time.time() + pause < self._first_doubtful_send + KEY_SECONDS
        return not self.is_body_consumed and (has_key or not self.in_doubt)


def _is_transient(error: errors.AdsError) -> bool:
    return isinstance(error, (errors.OutcomeUnknown, *NO_EFFECT_ERRORS)) and not isinstance(error.__cause__, Untrusted)


class Session:
    def __init__(
        self, nodes: list[Node], token: str, transport: Transport, timeout: float, retry_seconds: float
    ) -> None:
        self.nodes = nodes
        self.transport = transport
        self.timeout = timeout
        self._retry_seconds = retry_seconds
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/xml"}

    async def call(self, path: str, text: str, policy: Retry, wait: float = 0) -> Element:
        """`wait` is how long the service may hold the request, beyond the usual timeout."""
        try:
            return await self.send(path, text.encode(errors="surrogatepass"), policy, wait)
        except errors.InvalidRequest as error:
            if found := NOT_XML.search(text):
                message = f"text cannot hold U+{ord(found[0]):04X}; a value that needs it must be bytes"
            else:
                message = re.sub(r"^line \d+: ", "", error.message)  # The caller never saw the XML's lines.
            raise errors.InvalidRequest(message) from None

    async def send(self, path: str, body: bytes, policy: Retry, wait: float = 0) -> Element:
        headers = self._headers
        if policy in (Retry.NEEDS_KEY, Retry.PREFERS_KEY) and self._retry_seconds:
            headers = headers | {"Idempotency-Key": os.urandom(16).hex()}
        elif policy is Retry.NEEDS_KEY:
            policy = Retry.NEVER
        post = partial(self._post, path, body, headers, self.timeout + wait)
        return await self._with_retries(post, policy, self._retry_seconds)

    async def upload(self, path: str, chunks: Iterator[bytes], quiet_seconds: float) -> Element:
        async def post(node: Node, check: Action | None, attempts: _Attempts) -> Element:
            def consuming() -> Iterator[bytes]:
                attempts.is_body_consumed = True
                yield from chunks

            headers = self._headers | {"Content-Type": "application/octet-stream"}
            return await self._post(path, consuming(), headers, quiet_seconds, node, check, attempts)

        return await self._with_retries(post, Retry.NEVER, self._retry_seconds)

    async def download(self, path: str, quiet_seconds: float) -> Download:
        """Start a download. Raise the service's error unless the status is 200."""
        return (await self.open_stream(path, quiet_seconds, retry=True))[1]

    async def open_stream(self, path: str, quiet_seconds: float, *, retry: bool) -> tuple[Node, Download]:
        async def get(node: Node, check: Action | None, attempts: _Attempts) -> tuple[Node, Download]:
            headers = self._headers | node.proxy_headers
            download = await self.transport.download(node, path, headers, quiet_seconds, check)
            if download.status != 200:
                attempts.reply_headers = download.headers
                read_reply(node, download.status, await read_all(download))
                raise Lost(f"HTTP status {download.status}")
            return node, download

        return await self._with_retries(get, Retry.IDEMPOTENT, self._retry_seconds * retry)

    async def _post(
        self,
        path: str,
        body: Body,
        headers: dict[str, str],
        seconds: float,
        node: Node,
        check: Action | None,
        attempts: _Attempts,
    ) -> Element:
        headers = headers | node.proxy_headers if node.proxy else headers
        status, attempts.reply_headers, data = await self.transport.request(node, path, body, headers, seconds, check)
        root = read_reply(node, status, data)
        # Rights are checked before the key is looked up, so their refusal says nothing about an earlier attempt.
        if attempts.in_doubt:
            for each in root.iterdescendants() if root.tag == "ADS-transaction" else root[:1]:
                if each.get("error") == "AccessDenied":
                    raise errors.error_of(each)
        return root

    async def _with_retries(
        self,
        attempt: Callable[[Node, Action | None, _Attempts], Awaitable[T]],
        policy: Retry,
        retry_seconds: float,
    ) -> T:
        attempts, node = _Attempts(self.nodes, policy, retry_seconds), preferred_node(self.nodes)
        while True:
            try:
                result = await attempt(node, await self._health_check_for(node, policy), attempts)
                node.answered_at = time.monotonic()
                return result
            except errors.AdsError as refusal:
                error = refusal
            except (NotSent, Lost) as cause:
                unknown = isinstance(cause, Lost) and policy in (Retry.NEEDS_KEY, Retry.NEVER)
                error = self.unreachable(cause, errors.OutcomeUnknown if unknown else errors.Unavailable, node)
            node, pause = attempts.next_after(node, error)
            await self.transport.sleep(pause)

    async def _health_check_for(self, node: Node, policy: Retry) -> Action | None:
        """Return a health check that abandons a hung node long before the timeout, if another node could serve.

        A request that cannot be retried is never abandoned once it is sent, so its node is checked beforehand.
        """
        if len(self.nodes) == 1:
            return None
        if policy is not Retry.NEVER:
            return partial(self._check_health, node, Lost)
        await self._check_health(node, NotSent)
        return None

    async def _check_health(self, node: Node, failure: type[Exception]) -> None:
        is_the_last_resort = all(each.is_suspect for each in self.nodes if each is not node)
        if is_the_last_resort or time.monotonic() - node.answered_at < CHECK_SECONDS / 2:
            return
        seconds = min(self.timeout, HEALTH_SECONDS)
        try:
            status, _, _ = await self.transport.request(node, "/healthz", None, node.proxy_headers, seconds, None)
        except (NotSent, Lost) as cause:
            if isinstance(cause, failure):
                raise
            raise failure(f"it fails its health check: {cause}") from cause
        if status >= 500:
            raise failure(f"it fails its health check with HTTP status {status}")
        node.answered_at = time.monotonic()

    def unreachable(
        self, cause: Exception, kind: type[errors.AdsError] = errors.Unavailable, node: Node | None = None
    ) -> errors.AdsError:
        node = node or preferred_node(self.nodes)
        refusal = proxy_refusal(node, cause.status) if isinstance(cause, TunnelRefused) else None
        error = refusal or kind(f"no answer from ADS at {node}: {cause}")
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
