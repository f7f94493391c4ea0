"""Defines a dataspace's name, schema and stored definition."""

import time
from typing import Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from ads.model.rights import Rights

KEY_VALUE = "key-value"
COLUMN = "column"
DOCUMENT = "document"
DATA_TYPES = (KEY_VALUE, COLUMN, DOCUMENT)
ITEM_KINDS = {KEY_VALUE: "entry", COLUMN: "row", DOCUMENT: "document"}

NO_TABLE = ""
"""This serves as the table name of entries and documents, which are in no table."""


def full_name(name: str, owner: str | None) -> str:
    """Returns a name that is unique in an installation, since neither part can hold a slash."""
    return f"{owner}/{name}" if owner else name


class Reference(Struct, frozen=True, gc=False):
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


class Interest(Struct, frozen=True):
    operations: frozenset[str] = CHANGES
    prefix: str = ""
    table: str | None = None


class Subscription(Struct, frozen=True):
    id: str

    since: str
    """The subscription began at this log offset."""

    begins_with_gap: bool = False
    """If true, it replaces a subscription whose events were lost when the backend went back in time."""

    is_paused: bool = False
    """A subscription from another installation's backup is paused: its events wait until the admin resumes it."""


class Listener(Struct, frozen=True):
    interest: Interest
    services: dict[str, Subscription]

    @property
    def paused(self) -> frozenset[str]:
        return frozenset(name for name, each in self.services.items() if each.is_paused)


class Index(Struct, frozen=True):
    number: int
    """The number begins the keys of the index's entries, and is never reused in a dataspace."""

    is_built: bool = field(name="is_whole")


class Move(Struct, frozen=True):
    instance_id: str
    last_error: str | None = None

    handover: str | None = None
    """This is set during the cut-over, when the definition cannot change."""


class Staging(Struct, frozen=True):
    handover: str

    replaces: str | None
    """The staged copy will replace the dataspace with this id, which now has the name."""


class Use(Struct, frozen=True):
    """Records what a service's deployment needs of a dataspace, and what it was granted there."""

    major: int | None
    """None means that the deployment named no schema, and so relies on whichever is stored."""

    has_rights: bool
    listener_ids: frozenset[str]


class Stored(Struct, frozen=True, kw_only=True):
    stamp: int = field(default=0, name="revision")
    """This is the stamp of its catalogue record. A change commits only if the stored stamp is still the same."""

    def stored_over(self, old: Self | None, stamp: int) -> Self:
        return replace(self, stamp=stamp)


class Revised(Stored, frozen=True, kw_only=True):
    revision: int = field(default=1, name="shown_revision")
    """This grows when something that an admin can set has changed, but not with ADS's own bookkeeping."""

    def settable_parts(self) -> object:
        raise NotImplementedError

    def stored_over(self, old: Self | None, stamp: int) -> Self:
        revision = max(self.revision, old.revision if old else 0)
        if not old or old.settable_parts() != self.settable_parts():
            # Following the clock keeps a record that is made again under the same name from repeating a revision.
            revision = max(revision + 1, time.time_ns() // 1_000_000)
        return replace(self, stamp=stamp, revision=revision)


class Definition(Revised, frozen=True, kw_only=True):
    id: str
    """The id names the dataspace's space in the backend, and is never reused."""

    name: str
    owner: str | None
    data_type: str

    state: Literal["pending", "staged", "active", "removed"] = "pending"
    """A dataspace is pending during `create`, staged during a move or restore, and removed during `remove`."""

    store_format: int = 1

    schema: Schema | None = None
    grants: dict[str, Rights] = {}
    listeners: dict[str, Listener] = {}
    uses: dict[str, Use] = {}
    default_ttl_ms: int = 0
    delete_on_undeployment: bool = False
    max_bytes: int = 0
    max_requests_per_second: int = 0
    previous_values: bool = False

    wrapped_key: bytes = b""

    indexes: dict[str, dict[str, Index]] = {}
    """The indexes are keyed by table and then by field."""

    indexes_made: int = 0

    epoch: int = field(default=1, name="generation")
    """The epoch grows when the schema changes or max-bytes goes on or off. Its first write fences out older epochs."""

    cells: dict[str, dict[str, str]] = {}
    """Maps a table and a retyped column to the new name under which that column is stored."""

    backfill_tables: frozenset[str] = field(default=frozenset(), name="untidy_tables")
    """The items of these tables may still be stored as an earlier epoch required."""

    is_clearing: bool = False
    """If true, `backfill_tables` may still hold dropped rows or columns."""

    move: Move | None = None

    moved_from: str | None = None
    """The dataspace had this id before its first move."""

    staging: Staging | None = None

    min_version: int = field(default=0, name="version_floor")
    """Every item counts as having at least this version. It rises when the backend has gone back in time."""

    renewed_log_id: str | None = None
    """This replaces the id in cursors once the backend has gone back in time, so that older cursors expire."""

    set_by_admin: frozenset[str] = frozenset()
    """An admin call has changed these parts of the definition, so the config file leaves them alone."""

    @property
    def full_name(self) -> str:
        return full_name(self.name, self.owner)

    @property
    def reference(self) -> Reference:
        """Returns a reference that resolves to this dataspace for every caller who may use it."""
        return Reference(self.name, self.owner, bool(self.owner))

    @property
    def tables(self) -> dict[str, dict[str, Column]]:
        return self.schema.tables if self.schema else {}

    @property
    def origin(self) -> str:
        """This id stays the same when the dataspace moves."""
        return self.moved_from or self.id

    @property
    def log_id(self) -> str:
        """Identifies the log, since positions compare only within one. A later log id sorts after an earlier one."""
        return self.renewed_log_id or self.id

    @property
    def is_cutting_over(self) -> bool:
        return bool(self.move and self.move.handover)

    def settable_parts(self) -> object:
        settings = self.default_ttl_ms, self.delete_on_undeployment, self.max_bytes, self.max_requests_per_second
        return (
            self.schema,
            self.grants,
            self.listeners,
            settings,
            self.previous_values,
            self.move and self.move.instance_id,
        )

    def with_indexes_unbuilt(self) -> "Definition":
        return replace(self, indexes=self._indexes(False), backfill_tables=self.backfill_tables.union(self.indexes))

    def backfilled(self) -> "Definition":
        return replace(self, indexes=self._indexes(True), backfill_tables=frozenset(), is_clearing=False)

    def _indexes(self, is_built: bool) -> dict[str, dict[str, Index]]:
        return {
            table: {name: Index(index.number, is_built) for name, index in by_field.items()}
            for table, by_field in self.indexes.items()
        }
