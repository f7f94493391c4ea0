"""What a dataspace is: its name, schema and stored definition."""

from typing import Literal

from msgspec import Struct

from ads.model.rights import Rights

KEY_VALUE = "key-value"
COLUMN = "column"
DATA_TYPES = (KEY_VALUE, COLUMN)


def full_name(name: str, owner: str | None) -> str:
    """Unique in an installation, since neither part can hold a slash."""
    return f"{owner}/{name}" if owner else name


class Reference(Struct, frozen=True, gc=False):
    """A dataspace as a caller names it."""

    name: str
    owner: str | None = None
    private: bool | None = None
    data_type: str | None = None


class Column(Struct, frozen=True):
    type: str = "string"
    indexed: bool = False


class Schema(Struct, frozen=True):
    id: str | None
    major: int
    minor: int
    tables: dict[str, dict[str, Column]]

    @property
    def version(self) -> str:
        return f"{self.major}.{self.minor}"


CHANGES = frozenset(("add", "put", "set", "delete", "take", "expire"))
"""Every operation type but `get`."""


class Interest(Struct, frozen=True):
    """Which events a listener or a watcher wants."""

    operations: frozenset[str] = CHANGES
    prefix: str = ""
    table: str | None = None


class Subscription(Struct, frozen=True):
    """One service's share in a listener."""

    id: str

    since: str
    """The place in the log at which it began."""


class Listener(Struct, frozen=True):
    interest: Interest
    services: dict[str, Subscription]


class Stored(Struct, frozen=True, kw_only=True):
    """Whatever the catalogue keeps."""

    revision: int = 0
    """The stamp of its record: a change commits only if this is still the stored one."""


class Definition(Stored, frozen=True, kw_only=True):
    id: str
    """Names the dataspace's space in the backend. Never used twice."""

    name: str
    owner: str | None
    data_type: str

    state: Literal["pending", "active", "removed"] = "pending"
    """Only an active one serves requests. The others are steps of a `create` or a `remove`."""

    schema: Schema | None = None
    grants: dict[str, Rights] = {}
    listeners: dict[str, Listener] = {}
    default_ttl_ms: int = 0
    delete_on_undeployment: bool = False

    generation: int = 1
    """Grows when data is dropped from the schema, so that a request under the old one cannot commit."""

    cells: dict[str, dict[str, str]] = {}
    """By table and column, the new name under which a retyped column is stored."""

    untidy_tables: frozenset[str] = frozenset()
    """Tables that may still hold dropped rows or columns."""

    set_by_admin: frozenset[str] = frozenset()
    """The parts that an admin call has changed. The config file leaves them alone."""

    @property
    def full_name(self) -> str:
        return full_name(self.name, self.owner)

    @property
    def tables(self) -> dict[str, dict[str, Column]]:
        return self.schema.tables if self.schema else {}
