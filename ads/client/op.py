"""Build the steps of a batch or an atomic request, as in `op.put("theme", "dark")`. `table` overrides the handle's."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

__all__ = ["Counter", "Op", "add", "count", "delete", "get", "put", "set"]

Ttl = float | Literal["none"] | None
"""This is the seconds until an item expires. With "none" it never does, whatever it or its dataspace had."""


Number = int | float | Decimal


class Counter(Struct, frozen=True):
    """In `set` and `put`, this adds to a number. It stands for an entry's value, a column, or a lone field."""

    by: Number
    minimum: Number | None = None
    maximum: Number | None = None


class Op(Struct, gc=False):
    name: str
    key: str
    value: Any = None
    table: str | None = None
    options: dict[str, object] | None = None
    columns: Iterable[str] = ()


def _options(**values: object) -> dict[str, object] | None:
    return {name.replace("_", "-"): value for name, value in values.items() if value is not None} or None


def add(key: str, value: Any, *, ttl: Ttl = None, auto_key: bool = False, table: str | None = None) -> Op:
    return Op("add", key, value, table, _options(ttl=ttl, auto_key=auto_key or None))


def put(key: str, value: Any, *, version: int | None = None, ttl: Ttl = None, table: str | None = None) -> Op:
    return Op("put", key, value, table, _options(version=version, ttl=ttl))


def set(
    key: str,
    value: Any,
    *,
    version: int | None = None,
    ttl: Ttl = None,
    lease: float | None = None,
    lease_id: str | None = None,
    replace: bool = False,
    table: str | None = None,
) -> Op:
    """Change an item. `lease` renews a document's lease, or with 0 ends it, and `lease_id` replaces a version.

    With `replace`, the value is a document's whole new text instead of a merge patch.
    """
    options = _options(version=version, ttl=ttl, lease=lease, lease_id=lease_id, replace=replace or None)
    return Op("set", key, value, table, options)


def count(
    key: str,
    by: Number = 1,
    *,
    field: str | None = None,
    minimum: Number | None = None,
    maximum: Number | None = None,
    ttl: Ttl = None,
    create: bool = True,
    table: str | None = None,
) -> Op:
    """Add to an entry's integer, or to the `field` of a row or document. Whatever is absent counts as 0.

    Without `create`, an absent item is DoesNotExist, and the right to create is not needed.
    """
    counter = Counter(by, minimum, maximum)
    return Op("put" if create else "set", key, counter if field is None else {field: counter}, table, _options(ttl=ttl))


def get(
    key: str, *, version: int | None = None, absent: bool = False, columns: Iterable[str] = (), table: str | None = None
) -> Op:
    """Read an item. With `version` or `absent`, this step serves as an atomic request's condition.

    With `absent`, an item that exists is AlreadyExists, and otherwise the result has the value None and the version 0.
    """
    return Op("get", key, None, table, _options(version=version, absent=absent or None), tuple(columns))


def delete(key: str, *, version: int | None = None, lease_id: str | None = None, table: str | None = None) -> Op:
    return Op("delete", key, None, table, _options(version=version, lease_id=lease_id))
