"""What a dataspace is: its name, schema and stored definition."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from ads.model.rights import Rights

KEY_VALUE = "key-value"
COLUMN = "column"
DOCUMENT = "document"
DATA_TYPES = (KEY_VALUE, COLUMN, DOCUMENT)
ITEM_KINDS = {KEY_VALUE: "entry", COLUMN: "row", DOCUMENT: "document"}

NO_TABLE = ""
"""Stands for a dataspace's entries or documents where a table's name is wanted."""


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
    indexed_fields: frozenset[str] = frozenset()
    json_schema: str | None = None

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

    begins_with_gap: bool = False
    """It stands in for one whose events were lost when the backend went back in time."""

    is_paused: bool = False
    """It came from another installation's backup. Its events wait until the admin resumes it."""


class Listener(Struct, frozen=True):
    interest: Interest
    services: dict[str, Subscription]

    @property
    def paused(self) -> frozenset[str]:
        return frozenset(name for name, each in self.services.items() if each.is_paused)


class Index(Struct, frozen=True):
    number: int
    """Begins its entries' keys. Never used twice in a dataspace."""

    is_built: bool = field(name="is_whole")


class Move(Struct, frozen=True):
    instance_id: str
    last_error: str | None = None

    handover: str | None = None
    """Set for the cut-over, during which the definition cannot change."""


class Staging(Struct, frozen=True):
    """What a staged copy is for."""

    handover: str

    replaces: str | None
    """The id of the dataspace that has the name."""


class Use(Struct, frozen=True):
    """What a service's deployment needs of a dataspace, and what it was given there."""

    major: int | None
    """None if it named no schema, and so relies on whichever is stored."""

    has_rights: bool
    listener_ids: frozenset[str]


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

    state: Literal["pending", "staged", "active", "removed"] = "pending"
    """Other than active, these are steps of a `create`, of a move or restore, and of a `remove`."""

    store_format: int = 1
    """The records of its space are in this format."""

    schema: Schema | None = None
    grants: dict[str, Rights] = {}
    listeners: dict[str, Listener] = {}
    uses: dict[str, Use] = {}
    default_ttl_ms: int = 0
    delete_on_undeployment: bool = False
    max_bytes: int = 0
    max_requests_per_second: int = 0

    wrapped_key: bytes = b""
    """Empty unless it is encrypted."""

    indexes: dict[str, dict[str, Index]] = {}
    """By table and field."""

    indexes_made: int = 0

    epoch: int = field(default=1, name="generation")
    """Grows with the schema or the ledger. The first write under a new one fences out all work under the old."""

    cells: dict[str, dict[str, str]] = {}
    """By table and column, the new name under which a retyped column is stored."""

    backfill_tables: frozenset[str] = field(default=frozenset(), name="untidy_tables")
    """Tables whose items may still be stored as an earlier epoch had them."""

    is_clearing: bool = False
    """Whether those may still hold dropped rows or columns."""

    move: Move | None = None

    moved_from: str | None = None
    """The id that it had before its first move."""

    staging: Staging | None = None

    min_version: int = field(default=0, name="version_floor")
    """Every item counts as being at this version at least. It rises when the backend has gone back in time."""

    renewed_log_id: str | None = None
    """Takes the id's place in cursors once the backend has gone back in time, so that older cursors expire."""

    set_by_admin: frozenset[str] = frozenset()
    """The parts that an admin call has changed. The config file leaves them alone."""

    @property
    def full_name(self) -> str:
        return full_name(self.name, self.owner)

    @property
    def reference(self) -> Reference:
        """Means this dataspace to whoever may use it."""
        return Reference(self.name, self.owner, bool(self.owner))

    @property
    def tables(self) -> dict[str, dict[str, Column]]:
        return self.schema.tables if self.schema else {}

    @property
    def origin(self) -> str:
        """The same before and after a move."""
        return self.moved_from or self.id

    @property
    def log_id(self) -> str:
        """A position means the same entry only under the same log id. A later log id sorts after an earlier one."""
        return self.renewed_log_id or self.id

    @property
    def is_cutting_over(self) -> bool:
        return bool(self.move and self.move.handover)

    def with_indexes_unbuilt(self) -> "Definition":
        return replace(self, indexes=self._indexes(False), backfill_tables=self.backfill_tables.union(self.indexes))

    def backfilled(self) -> "Definition":
        """Gives the definition as it is once every item is stored as it asks."""
        return replace(self, indexes=self._indexes(True), backfill_tables=frozenset(), is_clearing=False)

    def _indexes(self, is_built: bool) -> dict[str, dict[str, Index]]:
        return {
            table: {name: Index(index.number, is_built) for name, index in by_field.items()}
            for table, by_field in self.indexes.items()
        }
