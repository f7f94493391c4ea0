"""Removes what has outlived its use: expired items and replies, tombstones, and the tokens of writers long gone."""

import time
from collections import Counter
from collections.abc import Sized
from contextlib import suppress
from functools import partial

from ads.model.dataspaces import Definition
from ads.model.limits import IDEMPOTENCY_MS, KIB, MIB
from ads.operations.executor import Queues
from ads.operations.idempotency import KEY_BYTES, SHORT_LIFE_MS, decode_reply
from ads.query.indexer import Indexer
from ads.runtime.pacing import next_turn
from ads.storage import layout
from ads.storage.instance import Instance
from ads.storage.transactions import Transaction
from ads.storage.workspace import BATCH_KEYS
from ads.storage.writer import stamp_of
from plugdb import Commit, Conflict, Record, pack

EXPIRE_ROWS = 1000
FEW_ROWS = 100
LOCKED_PAUSE_MS = 250

SPARED_REPLY_BYTES = 4 * MIB
"""This much of each service's replies in a dataspace is left alone even when the instance is full."""
LARGE_REPLY_BYTES = KIB
SHED_SECONDS = 1


async def expire_some(queues: Queues, definition: Definition) -> int | None:
    """Deletes a page of expired items. Returns the time of the next expiry, if there is one."""
    start, space, stop = layout.EXPIRIES, definition.id, layout.expiries_before(layout.now_ms() + 1)
    due = await queues.instance.scan(space, start, stop, reverse=False, limit=EXPIRE_ROWS, values=True)
    rows = due.rows and await _unlocked(queues, due.rows)
    if rows:
        await _take_turn(rows)
        keys, indexer = [record.value for _, record in rows if type(record.value) is bytes], Indexer.of(definition)
        stamp_keys, value_keys = ([], keys) if definition.previous_values else (keys, [])
        await queues.writes.run(
            partial(_expire, rows),
            definition,
            stamp_keys=stamp_keys,
            value_keys=value_keys,
            indexer=indexer,
            written_keys=keys,
        )
    if due.rows and not rows:
        return layout.now_ms() + LOCKED_PAUSE_MS
    following = await queues.instance.scan(space, start, layout.successor(start), reverse=False, limit=1, values=False)
    return following.rows[0][1].stamp if following.rows else None


async def _unlocked(queues: Queues, due: list[tuple[bytes, Record]]) -> list[tuple[bytes, Record]]:
    """Leaves out the items that a transaction holds, since one that cannot be settled would stop all expiry."""
    if not queues.participant.may_have_locks:
        return due
    locks = [layout.LOCKS + (entry.value if type(entry.value) is bytes else b"") for _, entry in due]
    found = await queues.instance.read(queues.participant.space, locks, values=False)
    return [row for row, lock in zip(due, found, strict=True) if not lock]


def _expire(due: list[tuple[bytes, Record]], transaction: Transaction) -> None:
    transaction.check_room()
    for entry_key, entry in due:
        if transaction.weight >= transaction.room:
            break
        # If the entry is damaged, its item stays stored, but it still reads as absent.
        key = entry.value if type(entry.value) is bytes else None
        if key and transaction.keeps_previous:
            if transaction.writes and not transaction.has_value(key):
                break
            transaction.need([key], values=True)
        record = transaction.get(key) if key else None
        if key and record and record.expires == entry.stamp:
            if key.startswith(layout.REPLIES):
                transaction.store(key, record, None, 0)
            else:
                transaction.delete("expire", key, record)
        transaction.writes[entry_key] = None


async def collect_tombstones(
    queues: Queues, definition: Definition, start: bytes, before_ms: int
) -> tuple[bytes | None, bool]:
    """Collects a page of tombstones. Returns the next page's start, and whether any was too young to collect."""
    stop = layout.successor(layout.TOMBSTONES)
    page = await queues.instance.scan(definition.id, start, stop, reverse=False, limit=BATCH_KEYS // 2, values=False)
    # A tombstone that is dated in the future counts as old, since the clock has stepped back.
    if old := [key for key, record in page.rows if not before_ms < record.expires <= layout.now_ms() + 1000]:
        await _take_turn(old)
        await queues.writes.run(partial(_collect, old), definition, stamp_keys=[*old, layout.WATERMARK], is_atomic=True)
    return page.rows[-1][0] + b"\0" if page.more else None, len(old) < len(page.rows)


def _collect(tombstones: list[bytes], transaction: Transaction) -> None:
    if watermark := max(stamp_of(transaction.get(key)) for key in (*tombstones, layout.WATERMARK)):
        transaction.writes[layout.WATERMARK] = Record(watermark)
    transaction.writes.update(dict.fromkeys(tombstones))
    transaction.weight = sum(2 * len(key) for key in tombstones)


async def shed_replies(queues: Queues, definition: Definition) -> None:
    """Makes room in a full instance. A large reply keeps its key, so its request still cannot run twice."""
    used: Counter[str] = Counter()
    give_up = time.monotonic() + SHED_SECONDS
    async for rows in queues.instance.pages(definition.id, layout.REPLIES, values=True):
        await _take_turn(rows)
        shed: list[tuple[bytes, int, bytes | None]] = []
        for key, record in rows:
            if type(record.value) is not bytes:
                continue
            reply = decode_reply(record.value)
            used[reply.service] += KEY_BYTES + len(record.value)
            if used[reply.service] <= SPARED_REPLY_BYTES:
                continue
            if len(record.value) > LARGE_REPLY_BYTES and reply.results is not None:
                reply.results = None
                shed.append((key, record.stamp, pack(reply)))
            elif reply.results and SHORT_LIFE_MS < record.expires - layout.now_ms() < IDEMPOTENCY_MS - SHORT_LIFE_MS:
                shed.append((key, record.stamp, None))
        if shed:
            await queues.writes.run(partial(_shed, shed), definition, stamp_keys=[key for key, _, _ in shed])
            if time.monotonic() > give_up:
                return


def _shed(replies: list[tuple[bytes, int, bytes | None]], transaction: Transaction) -> None:
    """Each reply is given as its key, the stamp that was read, and a smaller value or None to delete it."""
    transaction.check_room()
    for key, stamp, value in replies:
        if (old := transaction.get(key)) and old.stamp == stamp and transaction.weight < transaction.room:
            transaction.store(key, old, Record(stamp, old.expires, value) if value else None, len(value or b""))


async def remove_old_tokens(instance: Instance, space: str) -> None:
    async for rows in instance.pages(space, layout.WRITERS, values=False):
        if old := {key: record.stamp for key, record in rows if record.expires <= layout.now_ms()}:
            with suppress(Conflict):
                await instance.commit(space, Commit(old, dict.fromkeys(old)))


async def _take_turn(rows: Sized) -> None:
    if len(rows) > FEW_ROWS:
        await next_turn()
