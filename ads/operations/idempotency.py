"""Stores replies under Idempotency-Keys, and bounds their total size.

A reply's lifetime is chosen when it is stored, from what its own service has stored through this process. So no
service can push out another's replies, and no shared record has to count them.
"""

import logging
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterable

import msgspec

from ads.model import limits
from ads.model.errors import Damaged, Error, Refusal
from ads.model.requests import Idempotency
from ads.model.results import OperationResult
from ads.storage import layout
from ads.storage.layout import REPLY
from ads.storage.transactions import Transaction
from plugdb import Record, pack

log = logging.getLogger(__name__)

SHORT_LIFE_MS = 120_000
"""Every Idempotency-Key lasts at least this long."""
KEY_BYTES = 96
"""A reply's key and its entry in the expiry index count as this many bytes."""
HOUR_SHARE = 4
"""Replies that last an hour may take up `stored-reply-bytes` divided by this."""
COMPRESSED_SIZES = range(limits.KIB, 256 * limits.KIB)
"""A smaller reply gains nothing from compression, and a larger one would hold up the event loop."""
TALLY_STEPS = 120


class StoredReply(msgspec.Struct, array_like=True):
    body_digest: bytes

    results: list[OperationResult] | bytes | None
    """Bytes hold the results packed and compressed. None means that the results are not kept."""

    denied: list[int]
    """The operations at these indexes were denied for lack of a right."""

    service: str = ""

    lease: tuple[bytes, str] | None = None
    """A `take` stores the document's stored key and the lease's id here."""

    denied_items: list[tuple[int, int]] = []
    """These items lay outside the caller's narrow rights. Each is its operation's index and its position there."""

    def unpacked(self) -> list[OperationResult] | None:
        return _decode_results(zlib.decompress(self.results)) if isinstance(self.results, bytes) else self.results


decode_reply = msgspec.msgpack.Decoder(StoredReply).decode
_decode_results = msgspec.msgpack.Decoder(list[OperationResult]).decode


class Tally:
    def __init__(self, life_ms: int) -> None:
        self.life_ms = life_ms
        self._lock = threading.Lock()  # A costly transaction runs in a thread.
        self._total = 0
        self._steps: deque[list[int]] = deque()
        """Each step holds a time on the monotonic clock, and the bytes that will have expired by then."""

    def total(self) -> int:
        now = time.monotonic() * 1000
        with self._lock:
            while self._steps and self._steps[0][0] <= now:
                self._total -= self._steps.popleft()[1]
            return self._total

    def add(self, size: int) -> None:
        expires = int(time.monotonic() * 1000) + self.life_ms
        with self._lock:
            if not self._steps or self._steps[-1][0] < expires:
                self._steps.append([expires + self.life_ms // TALLY_STEPS, 0])
            self._steps[-1][1] += size
            self._total += size


class ReplyBudget:
    def __init__(self, service: str, most_bytes: int) -> None:
        self.service = service
        self._most_bytes = most_bytes
        self._long, self._short = Tally(limits.IDEMPOTENCY_MS), Tally(SHORT_LIFE_MS)
        self._warn_at = 0.0

    def has_room_for_an_hour(self) -> bool:
        return self._long.total() < self._most_bytes // HOUR_SHARE

    def tally_for_next_reply(self) -> Tally:
        if self.has_room_for_an_hour():
            return self._long
        if self._long.total() + self._short.total() >= self._most_bytes:
            raise Refusal(
                Error.RateLimited,
                f"this service's replies under Idempotency-Keys fill stored-reply-bytes ({self._most_bytes:,}); "
                "retry shortly, or read in a request of its own",
            )
        if (now := time.monotonic()) >= self._warn_at:
            self._warn_at = now + limits.IDEMPOTENCY_MS / 1000
            message = "some Idempotency-Keys of %s now last %d s; raise stored-reply-bytes if they need an hour"
            log.warning(message, self.service, self._short.life_ms // 1000)
        return self._short


class ReplySlot:
    """Stores and finds one request's reply. A transaction that uses it must read `key` with its value."""

    def __init__(self, idempotency: Idempotency, budget: ReplyBudget) -> None:
        self.key = layout.reply_key(budget.service, idempotency.key)
        self.body_digest = idempotency.body_digest
        self.budget = budget
        self._uncounted: tuple[Tally, int] | None = None

    def find(self, transaction: Transaction) -> StoredReply | None:
        self._uncounted = None  # The transaction is running afresh, so whatever it stored before was not committed.
        transaction.need([self.key], values=True)
        record = transaction.get(self.key)
        if not record or record.expires <= transaction.now:
            return None
        if type(record.value) is Damaged:
            raise record.value
        return decode_reply(record.value)

    def check_body(self, stored: StoredReply) -> None:
        if stored.body_digest != self.body_digest:
            raise Refusal(Error.InvalidRequest, "this Idempotency-Key was used within the hour for another body")

    def confirm(self, transaction: Transaction) -> None:
        """Rewrites the reply, since a replay acknowledges its commit and only a write waits for the replicas."""
        record = transaction.get(self.key)
        assert record
        transaction.store(self.key, record, record, len(record.value))

    def store(
        self,
        transaction: Transaction,
        results: list[OperationResult] | None,
        denied: list[int],
        lease: tuple[bytes, str] | None = None,
        denied_items: Iterable[tuple[int, int]] = (),
    ) -> int:
        tally = self.budget.tally_for_next_reply()
        reply = StoredReply(self.body_digest, results, denied, self.budget.service, lease, list(denied_items))
        value = pack(reply)
        if results and tally.life_ms < limits.IDEMPOTENCY_MS and len(value) in COMPRESSED_SIZES:
            reply.results = zlib.compress(pack(results), 1)
            value = pack(reply)
        expires = transaction.now + tally.life_ms
        transaction.store(self.key, transaction.get(self.key), Record(expires, expires, value), len(value))
        transaction.log(REPLY, self.key, expires)
        self._uncounted = tally, KEY_BYTES + len(value)
        return len(value)

    def count(self) -> None:
        """Charges the stored reply to its service, once the request has succeeded."""
        if self._uncounted:
            tally, size = self._uncounted
            tally.add(size)
