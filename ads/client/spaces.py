"""These handles read and write a dataspace's items."""

import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from copy import deepcopy
from typing import Any, Generic, Self

from lxml.etree import _Element as Element
from msgspec.structs import replace as replaced

from ads.client import errors, op
from ads.client.batches import Result, Target, read_result, run_atomic, run_batch, run_one
from ads.client.events import Watch
from ads.client.items import Item, V, write_projection
from ads.client.modes import Handle, Mode, Stream, dual
from ads.client.session import Retry, backoff_delays
from ads.client.values import plain_attributes
from ads.protocol.markup import attributes, element

PAGE_ITEMS = 1000


class Space(Handle[Mode], Generic[Mode, V]):
    """This holds the calls that entries, rows and documents share. `V` is the type of an item's value."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._blocks = target.session.transport.blocks

    def with_origin(self, *, actor: str | None = None, conversation_id: str | None = None) -> Self:
        """Return a handle whose requests name this end user and conversation, and no other. Their events carry both."""
        origin = attributes(plain_attributes({"actor": actor, "conversation-id": conversation_id}))
        return type(self)(replaced(self._target, origin=origin))

    @dual
    async def get(self, key: str, *, columns: Iterable[str] = ()) -> Item[V]:
        """Return the item, or raise DoesNotExist."""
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
    async def add(self, key: str, value: V, *, ttl: op.Ttl = None, auto_key: bool = False) -> Item[None]:
        """Create an item, or raise AlreadyExists. `auto_key` appends a unique suffix that sorts by time."""
        return await run_one(self._target, op.add(key, value, ttl=ttl, auto_key=auto_key))

    @dual
    async def put(self, key: str, value: V, *, version: int | None = None, ttl: op.Ttl = None) -> Item[None]:
        """Create or replace an item. With `version`, raise NewerVersion or DoesNotExist unless it matches."""
        return await run_one(self._target, op.put(key, value, version=version, ttl=ttl))

    @dual
    async def set(
        self,
        key: str,
        value: V,
        *,
        version: int | None = None,
        ttl: op.Ttl = None,
        lease: float | None = None,
        lease_id: str | None = None,
        replace: bool = False,
    ) -> Item[None]:
        """Change an existing item. In a row or document only the given fields change, and None removes one.

        `lease` renews a document's lease, or with 0 ends it. With `replace`, the value is the whole new document,
        and its expiry, lease and attempts stay.
        """
        step = op.set(key, value, version=version, ttl=ttl, lease=lease, lease_id=lease_id, replace=replace)
        return await run_one(self._target, step)

    @dual
    async def delete(self, key: str, *, version: int | None = None, lease_id: str | None = None) -> Item[None]:
        return await run_one(self._target, op.delete(key, version=version, lease_id=lease_id))

    @dual
    async def update(self, key: str, change: Callable[[V], V], *, default: V | None = None) -> Item[V]:
        """Read, change and write an item, and start over if somebody else wrote in between. The expiry is kept.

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
        """Copy what `_patch` needs of the old value, since the caller's function may change it in place."""

    def _patch(self, before: Any, value: V) -> Any:
        """Return what `set` must be given to leave exactly this value."""
        return value

    @dual
    async def get_many(self, keys: Iterable[str]) -> dict[str, Item[V]]:
        """Return the items that exist, by key."""
        return {item.key: item for item in await self._run_many([op.Op("get", key) for key in _checked_keys(keys)])}

    @dual
    async def put_many(self, values: Mapping[str, V], *, ttl: op.Ttl = None) -> list[Item[None]]:
        """Write the items, but not atomically. Raise the first item's error once all have been tried."""
        options: dict[str, object] | None = None if ttl is None else {"ttl": ttl}
        return await self._run_many([op.Op("put", key, value, None, options) for key, value in values.items()])

    @dual
    async def delete_many(self, keys: Iterable[str]) -> list[Item[None]]:
        """Delete the items, and return those that existed."""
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
        """Run every step in order, even after a failure, and return each step's item or error."""
        return await run_batch(self._target, ops)

    @dual
    async def atomic(self, ops: Iterable[op.Op]) -> list[Item[Any]]:
        """Run all of the steps or none, and raise the first failure."""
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
        """Iterate over the items in key order, fetching a page at a time."""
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
        """Delete a range of items and return their count. Without a prefix or bound, `everything` must be true."""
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
        """Start a watch, and return once it is connected, so that it misses no later write. `after` is a cursor."""
        watch: Watch[Mode] = Watch(self._target, prefix, after)
        await watch._start()
        return watch


class Entries(Space[Mode, Any], Generic[Mode]):
    """A value is str or bytes, and comes back as it was written."""

    @dual
    async def count(
        self, key: str, by: int = 1, *, minimum: int | None = None, maximum: int | None = None, ttl: op.Ttl = None
    ) -> int:
        """Add to an integer, and return the sum. An absent item counts as 0."""
        return int((await run_one(self._target, op.count(key, by, minimum=minimum, maximum=maximum, ttl=ttl))).value)

    def keys(self, prefix: str = "", *, limit: int | None = None) -> Stream[Mode, Item[Any]]:
        """Iterate over the entries without their values."""
        return self._range("entry-key-range", "", {"key": prefix, "reverse": None}, limit)


def _checked_keys(keys: Iterable[str]) -> Iterable[str]:
    if isinstance(keys, str):
        raise TypeError("this takes several keys, not one str")
    return keys
