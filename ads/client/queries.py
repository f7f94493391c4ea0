"""Rows and documents have fields, so their handles can also query and aggregate."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Generic, cast

from lxml.etree import _Element as Element
from msgspec import Struct

from ads.client import op
from ads.client.batches import checked, run_one
from ads.client.items import Document, Item, V, read_column, read_item, read_json, write_projection
from ads.client.jobs import JobContext
from ads.client.modes import Mode, Stream, dual
from ads.client.session import Retry
from ads.client.spaces import Space
from ads.client.values import plain_attributes, plain_text, read_number, spelt, write_json
from ads.client.where import Pattern, write_where
from ads.model import json_values
from ads.protocol.markup import attributes, element

Row = Mapping[str, Any]
Fields = str | Iterable[str]
SCAN_SECONDS = 3600
"""The wait is long because a query without an index scans the whole table."""


class Found(Stream[Mode, Item[V]], Generic[Mode, V]):
    examined = 0
    """The service has examined this many items so far. Far more than were found suggests a missing index."""


class Group(Struct):
    """Each mapping is keyed by field, and leaves out a field that the group's items lack."""

    by: dict[str, Any] = {}
    count: int | None = None
    sum: dict[str, int | Decimal] = {}
    min: dict[str, Any] = {}
    max: dict[str, Any] = {}
    avg: dict[str, int | Decimal] = {}


class Groups(list[Group]):
    examined = 0


class Queryable(Space[Mode, V], Generic[Mode, V]):
    def _where(self, conditions: Iterable[Pattern]) -> str:
        raise NotImplementedError

    def _read_aggregate(self, result: Element) -> Any:
        raise NotImplementedError

    async def _call(self, name: str, content: str, values: Mapping[str, Any]) -> Element:
        request = self._target.operation(name, content, options=attributes(plain_attributes(values)))
        wait = (values.get("wait") or 0) + SCAN_SECONDS * (name == "query")
        retry = Retry.PREFERS_KEY if name == "take" else Retry.IDEMPOTENT
        return checked((await self._target.call(request, retry, wait=wait))[0])

    @dual
    async def count(
        self,
        key: str,
        field: str,
        by: op.Number = 1,
        *,
        minimum: op.Number | None = None,
        maximum: op.Number | None = None,
        ttl: op.Ttl = None,
        create: bool = True,
    ) -> int | Decimal:
        """Add to a column or field, and return the sum. It counts as 0 if absent, as with `create` does an item."""
        step = op.count(key, by, field=field, minimum=minimum, maximum=maximum, ttl=ttl, create=create)
        total = (await run_one(self._target, step)).value
        return cast(int | Decimal, total[field] if self._target.table else total)

    def query(
        self,
        *conditions: Pattern,
        prefix: str = "",
        after: str | None = None,
        before: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
        columns: Iterable[str] = (),
        wait: float | None = None,
    ) -> Found[Mode, V]:
        """Iterate in key order over the items that meet every condition. `wait` waits that long for the first."""
        content = self._where(conditions) + write_projection(columns)
        bounds = {"key": prefix, "after": after, "before": before, "reverse": reverse or None, "wait": wait}

        async def fetch(values: dict[str, Any]) -> Element:
            page = await self._call("query", content, values)
            found.examined, bounds["wait"] = found.examined + int(page.attrib["examined"]), None
            return page

        found: Found[Mode, V] = Found(self._blocks, self._pager(fetch, bounds, limit))
        return found

    @dual
    async def aggregate(
        self,
        *conditions: Pattern,
        by: Fields = (),
        count: bool = True,
        sum: Fields = (),
        min: Fields = (),
        max: Fields = (),
        avg: Fields = (),
        prefix: str = "",
        reverse: bool = False,
        limit: int | None = None,
    ) -> Groups:
        """Return one group for each value of the `by` fields, in their order, or a single group without `by`."""
        content = self._where(conditions) + "<count/>" * count
        for tag, fields in {"group-by": by, "sum": sum, "min": min, "max": max, "avg": avg}.items():
            for field in [fields] if isinstance(fields, str) else fields:
                content += element(tag, {"field": plain_text(field, "a field")})
        reply = await self._call("query", content, {"key": prefix, "reverse": reverse or None, "limit": limit})
        groups = Groups(map(self._read_group, reply.iterchildren("group")))
        groups.examined = int(reply.attrib["examined"])
        return groups

    def _read_group(self, node: Element) -> Group:
        group = Group()
        for result in node:
            if result.tag == "count":
                group.count = int(result.text or 0)
            elif not result.get("missing"):
                is_total = result.tag in ("sum", "avg")
                value = read_number(result.text or "") if is_total else self._read_aggregate(result)
                getattr(group, str(result.tag))[result.attrib["field"]] = value
        return group


class Table(Queryable[Mode, Row], Generic[Mode]):
    def _where(self, conditions: Iterable[Pattern]) -> str:
        return write_where(conditions, spelt, for_documents=False)

    def _read_aggregate(self, result: Element) -> Any:
        return read_column(result, result.attrib["field"], self._target.types)

    def _snapshot(self, value: Row) -> Any:
        return dict(value)

    def _patch(self, before: Any, value: Row) -> Any:
        """Leave out the columns that the caller's function did not change, so that they keep their spelling."""
        changed = {name: cell for name, cell in value.items() if cell is not before.get(name)}
        return dict.fromkeys(before.keys() - value.keys()) | changed


class Documents(Queryable[Mode, Any], Generic[Mode]):
    """A value is a dict, whose fractions come back as Decimal. JSON text can be written too."""

    def _where(self, conditions: Iterable[Pattern]) -> str:
        return write_where(conditions, write_json, for_documents=True)

    def _read_aggregate(self, result: Element) -> Any:
        return read_json(result.text or "", self._target.types)

    def _snapshot(self, value: Any) -> Any:
        return _decoded(value)

    def _patch(self, before: Any, value: Any) -> Any:
        return _merge_patch(before, _decoded(value))

    @dual
    async def lease(
        self,
        *conditions: Pattern,
        prefix: str = "",
        wait: float | None = None,
        lease: float = 60,
        max_attempts: int | None = None,
    ) -> Document | None:
        """Lease one document with a bare `take`. The caller must renew the lease and delete the document."""
        return await self._lease(conditions, prefix, wait, lease, max_attempts)

    async def _lease(
        self, conditions: Iterable[Pattern], prefix: str, wait: float | None, lease: float, max_attempts: int | None
    ) -> Document | None:
        values = {"key": prefix or None, "wait": wait, "lease": lease, "max-attempts": max_attempts}
        reply = await self._call("take", self._where(conditions), values)
        return cast(Document, read_item(checked(reply[0]), self._target.types)) if len(reply) else None

    def take(
        self,
        *conditions: Pattern,
        prefix: str = "",
        wait: float | None = None,
        lease: float = 60,
        max_attempts: int | None = None,
        retry_after: float = 0,
    ) -> JobContext:
        """Use this in `with` to get a Job or None, and keep its lease. The job is finished unless the block raises."""
        return JobContext(
            self._target, lambda: self._lease(conditions, prefix, wait, lease, max_attempts), lease, retry_after
        )


def _decoded(document: Any) -> Any:
    return json_values.decode(document if isinstance(document, str) else write_json(document))


def _merge_patch(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON merge patch that turns `old` into `new`."""
    patch: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        if name in old and json_values.encode(old[name]) == json_values.encode(value):
            continue  # An unchanged field is not written, so it keeps its spelling.
        if isinstance(value, dict):
            patch[name] = _merge_patch(old[name] if isinstance(old.get(name), dict) else {}, value)
        elif value is not None:
            patch[name] = value
        else:
            raise ValueError(f"a merge patch cannot make {name} null; remove the field, or use set with replace=True")
    return patch
