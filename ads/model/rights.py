"""Defines CRUD masks and the caller's identity."""

from msgspec import Struct

C, R, U, D = 8, 4, 2, 1
CRUD = C | R | U | D
LETTERS = {"C": C, "R": R, "U": U, "D": D}


def parse_mask(text: str) -> int:
    return int(text, 2) if text.isdigit() else sum({LETTERS[letter] for letter in text.upper()})


def letters(mask: int) -> str:
    return "".join(letter for letter, bit in LETTERS.items() if mask & bit)


class Rights(Struct, frozen=True):
    data: int = 0
    schema: int = 0
    dataspace: int = 0

    def __bool__(self) -> bool:
        return bool(self.data or self.schema or self.dataspace)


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
