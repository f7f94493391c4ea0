"""Defines an admin call, and what each kind of call may hold."""

from msgspec import Struct

from ads.model.dataspaces import Interest, Reference, Schema
from ads.model.errors import Error, Refusal
from ads.model.rights import Rights

NAMING = frozenset(("name", "owner", "private", "data-type"))
# `revision` and `denied` are accepted and ignored, so that what a reply shows can be sent back as it is.
DEFINING = NAMING | {
    "revision",
    "instance-id",
    "default-ttl",
    "delete-on-undeployment",
    "encrypted",
    "max-bytes",
    "max-requests-per-second",
    "previous-values",
    "drop-data",
    "authorizations",
    "schema",
    "listeners",
}
NESTED_LISTENING = frozenset(
    ("listener-id", "dataspace", "data-type", "key", "table", "operationTypes", "services-to-contact", "denied")
)
LISTENING = NESTED_LISTENING | {"owner", "private"}
SERVICE = frozenset(("category", "name"))
REGISTERING = SERVICE | {"endpoint", "schema-crud", "dataspace-crud", "priority", "revision"}
PACKAGE = frozenset(("name", "number"))
IF_REVISION, ONLY_NEW = "if-revision", "only-new"


class Signature(Struct, frozen=True):
    """Names the one kind of element that a function takes, and the attributes and children that it may have."""

    tag: str | None = None
    content: frozenset[str] = frozenset()

    needs: str | None = None
    """The element must have this attribute or child."""

    as_filter: bool = False
    """If true, the function takes any number of the elements instead of exactly one."""

    or_metrics: bool = False

    as_manifest: bool = False
    """If true, any number of dataspaces may accompany the element, or one package may replace them all."""

    options: tuple[str, ...] = ()


class Precondition(Struct, frozen=True):
    """Holds a call's `if-revision` and `only-new`."""

    revision: int | None = None
    only_new: bool = False

    def check_revision(self, what: str, revision: int) -> None:
        if self.revision not in (None, revision):
            raise Refusal(Error.NewerVersion, f"{what} has changed, and is now at revision {revision}")

    def check_may_exist(self, what: str) -> None:
        if self.only_new:
            raise Refusal(Error.AlreadyExists, f"{what} exists already")


class ListenerSpec(Struct, frozen=True):
    interest: Interest
    services: list[str]


class DataspaceSpec(Struct, frozen=True):
    """Holds a `dataspace` element. A field is None if the element leaves it out."""

    reference: Reference
    instance_id: str | None = None
    default_ttl_ms: int | None = None
    delete_on_undeployment: bool | None = None
    drop_data: bool = False
    grants: dict[str, Rights] = {}
    schema: Schema | None = None
    listeners: dict[str, ListenerSpec] = {}
    encrypted: bool | None = None
    max_bytes: int | None = None
    max_requests_per_second: int | None = None
    previous_values: bool | None = None
    precondition: Precondition = Precondition()


class ServiceSpec(Struct, frozen=True):
    name: str
    endpoint: str | None = None
    schema_crud: int | None = None
    dataspace_crud: int | None = None
    priority: int | None = None
    token_id: str | None = None
    all_tokens: bool = False
    overlap_ms: int | None = None
    label: str | None = None
    precondition: Precondition = Precondition()


class PackageName(Struct, frozen=True):
    name: str
    number: int | None = None

    def __str__(self) -> str:
        return f"{self.name}@{self.number}" if self.number else self.name


class Command(Struct, frozen=True):
    function: str
    dataspaces: list[DataspaceSpec]
    services: list[ServiceSpec]
    data_types: list[str]
    packages: list[PackageName] = []
    is_dry_run: bool = False
    deletes_data: bool = False

    digest: str | None = None
    """This digest identifies the plan that the admin has confirmed."""

    instance_ids: list[str] = []
    wait_seconds: float | None = None


class RestoreOptions(Struct, frozen=True):
    only: Reference | None = None

    new_name: str | None = None
    instance_id: str | None = None
    replace: bool = False
