"""Handles on a dataspace's items."""

import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from copy import deepcopy
from typing import Any, Generic

from lxml.etree import _Element as Element

from ads.client import errors, op
from ads.client.batches import Result, Target, read_result, run_atomic, run_batch, run_one
from ads.client.events import Watch
from ads.client.items import Item, V, write_projection
from ads.client.modes import Handle, Mode, Stream, dual
from ads.client.session import Retry, backoff_delays
from ads.client.values import plain_attributes
from ads.protocol.markup import element

PAGE_ITEMS = 1000


class Space(Handle[Mode], Generic[Mode, V]):
    """What entries, rows and documents have in common. `V` is an item's value."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._blocks = target.session.transport.blocks

    @dual
    async def get(self, key: str, *, columns: Iterable[str] = ()) -> Item[V]:
        """Raises DoesNotExist."""
        return await run_one(self._target, op.Op("get", key, columns=columns))

    @dual
    async def find(self, key: str) -> Item[V] | None:
        return await self._find(key)

    async def _find(self, key: str) -> Item[V] | None:
        try:
            return await run_one(self._target, op.Op("get", key))
        except errors.DoesNotExist:
            return None

    @dual
    async def add(self, key: str, value: V, *, ttl: float | None = None, auto_key: bool = False) -> Item[None]:
        """Raises AlreadyExists. With `auto_key`, the key gets a unique suffix that sorts by time."""
        return await run_one(self._target, op.add(key, value, ttl=ttl, auto_key=auto_key))

    @dual
    async def put(self, key: str, value: V, *, version: int | None = None, ttl: float | None = None) -> Item[None]:
        """Creates or replaces. With a version, raises NewerVersion or DoesNotExist unless the item is at it."""
        return await run_one(self._target, op.put(key, value, version=version, ttl=ttl))

    @dual
    async def set(
        self,
        key: str,
        value: V,
        *,
        version: int | None = None,
        ttl: float | None = None,
        lease: float | None = None,
        lease_id: str | None = None,
    ) -> Item[None]:
        """Changes an item that exists. Of a row or document, only the fields given; None removes one.

        `lease` renews a document's lease, or with 0 ends it.
        """
        return await run_one(self._target, op.set(key, value, version=version, ttl=ttl, lease=lease, lease_id=lease_id))

    @dual
    async def delete(self, key: str, *, version: int | None = None, lease_id: str | None = None) -> Item[None]:
        return await run_one(self._target, op.delete(key, version=version, lease_id=lease_id))

    @dual
    async def update(self, key: str, change: Callable[[V], V], *, default: V | None = None) -> Item[V]:
        """Reads, changes and writes, and does so again if somebody else wrote in between. The expiry stays.

        An absent item starts from `default`, or without one raises DoesNotExist.
        """
        delays = backoff_delays(longest=0.2)
        while True:
            old = await self._find(key)
            if old:
                before = self._snapshot(old.value)
                value = change(old.value)
                step = op.set(key, self._patch(before, value), version=old.version)
            elif default is None:
                raise errors.DoesNotExist("there is no item with this key", key)
            else:
                step = op.add(key, value := change(deepcopy(default)))
            try:
                return Item(key, value, (await run_one(self._target, step)).version, old.expires if old else None)
            except (errors.NewerVersion, errors.AlreadyExists, errors.DoesNotExist):
                await self._target.session.transport.sleep(next(delays) / 4)

    def _snapshot(self, value: V) -> Any:
        """What `_patch` must know of the old value, which the caller's function may change in place."""

    def _patch(self, before: Any, value: V) -> Any:
        """What `set` must be given to leave exactly this value."""
        return value

    @dual
    async def get_many(self, keys: Iterable[str]) -> dict[str, Item[V]]:
        """Those that exist."""
        return {item.key: item for item in await self._run_many([op.Op("get", key) for key in _checked_keys(keys)])}

    @dual
    async def put_many(self, values: Mapping[str, V], *, ttl: float | None = None) -> list[Item[None]]:
        """Not atomic. Raises the first item's error once all have been tried."""
        options: dict[str, object] | None = None if ttl is None else {"ttl": ttl}
        return await self._run_many([op.Op("put", key, value, None, options) for key, value in values.items()])

    @dual
    async def delete_many(self, keys: Iterable[str]) -> list[Item[None]]:
        """Gives those that existed."""
        return await self._run_many([op.Op("delete", key) for key in _checked_keys(keys)])

    async def _run_many(self, ops: list[op.Op]) -> list[Item[Any]]:
        items = []
        for result in await run_batch(self._target, ops):
            if isinstance(result, Item):
                items.append(result)
            elif not isinstance(result, errors.DoesNotExist):
                raise result
        return items

    @dual
    async def batch(self, ops: Iterable[op.Op]) -> list[Result]:
        """Runs every step in order, whatever fails. Gives each one's item or error."""
        return await run_batch(self._target, ops)

    @dual
    async def atomic(self, ops: Iterable[op.Op]) -> list[Item[Any]]:
        """All of the steps happen, or the first failure is raised and none does."""
        return await run_atomic(self._target, list(ops))

    def range(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        before: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
        columns: Iterable[str] = (),
    ) -> Stream[Mode, Item[V]]:
        """Fetches a page at a time, as it is iterated."""
        bounds = {"key": prefix, "after": after, "before": before, "reverse": reverse or None}
        return self._range(f"{self._target.tag}-range", write_projection(columns), bounds, limit)

    def _range(self, tag: str, content: str, bounds: dict[str, Any], limit: int | None) -> Stream[Mode, Item[V]]:
        async def fetch(attributes: dict[str, Any]) -> Element:
            return await self._target.call_one("get", element(tag, attributes, content), Retry.IDEMPOTENT)

        return Stream(self._blocks, self._pager(fetch, bounds, limit))

    def _pager(
        self, fetch: Callable[[dict[str, Any]], Awaitable[Element]], bounds: dict[str, Any], limit: int | None
    ) -> Callable[[], Coroutine[Any, Any, list[Result]]]:
        left = math.inf if limit is None else limit

        async def next_page() -> list[Result]:
            nonlocal left
            if not left:
                return []
            page = await fetch(plain_attributes(bounds) | {"limit": min(left, PAGE_ITEMS)})
            items = [read_result(each, self._target.types) for each in page]
            left = left - len(items) if page.get("more") else 0
            if items:
                bounds["before" if bounds["reverse"] else "after"] = items[-1].key
            return items

        return next_page

    @dual
    async def delete_range(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        before: str | None = None,
        everything: bool = False,
        on_progress: Callable[[int], object] | None = None,
    ) -> int:
        """Gives how many it deleted. With no prefix or bound, it must be told that `everything` is meant."""
        bounds = {"key": prefix, "after": after, "before": before, "all": everything or None, "limit": 10 * PAGE_ITEMS}
        content = element(f"{self._target.tag}-range", plain_attributes(bounds))
        count = 0
        while True:
            page = await self._target.call_one("delete", content, Retry.NEVER)
            count += int(page.attrib["count"])
            if on_progress:
                on_progress(count)
            if not page.get("more"):
                return count

    @dual
    async def watch(self, prefix: str = "", *, after: str | None = None) -> Watch[Mode]:
        """Returns once the watch stands, so that it misses nothing written later. `after` is a cursor."""
        watch: Watch[Mode] = Watch(self._target, prefix, after)
        await watch._start()
        return watch


class Entries(Space[Mode, Any], Generic[Mode]):
    """A value is str or bytes, and comes back as it was written."""

    @dual
    async def count(
        self, key: str, by: int = 1, *, minimum: int | None = None, maximum: int | None = None, ttl: float | None = None
    ) -> int:
        """Adds to an integer, and gives the sum. An absent item counts as 0."""
        return int((await run_one(self._target, op.count(key, by, minimum=minimum, maximum=maximum, ttl=ttl))).value)

    def keys(self, prefix: str = "", *, limit: int | None = None) -> Stream[Mode, Item[Any]]:
        """A range without its values."""
        return self._range("entry-key-range", "", {"key": prefix, "reverse": None}, limit)


def _checked_keys(keys: Iterable[str]) -> Iterable[str]:
    if isinstance(keys, str):
        raise TypeError("this takes several keys, not one str")
    return keys
