"""Defines CRUD masks, narrow rights and the caller's identity."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

C, R, U, D = 8, 4, 2, 1
CRUD = C | R | U | D
LETTERS = {"C": C, "R": R, "U": U, "D": D}


def parse_mask(text: str) -> int:
    return int(text, 2) if text.isdigit() else sum({LETTERS[letter] for letter in text.upper()})


def letters(mask: int) -> str:
    return "".join(letter for letter, bit in LETTERS.items() if mask & bit)


LEVELS = ("data", "schema", "dataspace")


class Scope(Struct, frozen=True):
    """Holds a narrow right: a data-crud for the keys with a prefix, in one table or, without one, in all."""

    table: str | None
    prefix: str
    data: int


class Rights(Struct, frozen=True, cache_hash=True):
    data: int = 0
    """This holds on the whole dataspace."""

    schema: int = 0
    dataspace: int = 0

    scopes: tuple[Scope, ...] = ()
    """These add to `data`. Make them with `added_up`, so that equal rights compare equal."""

    def __bool__(self) -> bool:
        return bool(self.data or self.schema or self.dataspace or self.scopes)


def added_up(scopes: Iterable[Scope]) -> tuple[Scope, ...]:
    """Returns one scope for each table and prefix that has any right, in their order."""
    masks: dict[tuple[str, str], int] = defaultdict(int)
    for scope in scopes:
        masks[scope.table or "", scope.prefix] |= scope.data
    return tuple(Scope(table or None, prefix, mask) for (table, prefix), mask in sorted(masks.items()) if mask)


def describe_keys(table: str | None, prefix: str) -> str:
    """Returns words to append to a sentence, which are none for the whole dataspace."""
    return (f" in table {table}" if table else "") + (f' on keys that begin "{prefix}"' if prefix else "")


NO_RIGHTS = Rights()
ALL_RIGHTS = Rights(CRUD, CRUD, CRUD)


class Caller(Struct, frozen=True):
    name: str
    """The name is Category.Name, or "admin", which no service can be called."""

    own_rights: Rights
    """The caller has these rights on its private dataspaces."""

    is_admin: bool = False
    priority: int = 0


ADMIN = Caller("admin", ALL_RIGHTS, is_admin=True)
METRICS = "metrics"
"""The tokens that may only read the metrics are stored like a service of this name, which no real service can have."""
