"""An admin call, and what it answers."""

from msgspec import Struct

from ads.model.dataspaces import Interest, Reference, Schema, Stored
from ads.model.rights import R, Rights


class ListenerSpec(Struct, frozen=True):
    interest: Interest
    services: list[str]


class DataspaceSpec(Struct, frozen=True):
    """A `dataspace` element. None means that it was not given."""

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


class ServiceSpec(Struct, frozen=True):
    """A `service` element. None means that it was not given."""

    name: str
    endpoint: str | None = None
    schema_crud: int | None = None
    dataspace_crud: int | None = None
    priority: int | None = None
    token_id: str | None = None
    all_tokens: bool = False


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
    """Of the plan that the admin has confirmed."""


class RestoreOptions(Struct, frozen=True):
    only: Reference | None = None
    """One of the backup's dataspaces, in place of all."""

    new_name: str | None = None
    instance_id: str | None = None
    replace: bool = False


class Service(Stored, frozen=True, kw_only=True):
    name: str
    signing_secret: str
    endpoint: str = ""
    schema_crud: int = R
    dataspace_crud: int = R
    priority: int = 0

    tokens: dict[str, bytes] = {}
    """Digests by token id."""


class DeliveryView(Struct, frozen=True):
    """How deliveries to one service stand."""

    backlog: int
    backlog_is_exact: bool
    last_success_ms: int
    last_error: str | None
    last_error_ms: int


class ListenerView(Struct, frozen=True):
    id: str
    interest: Interest
    services: dict[str, DeliveryView | None]

    dataspace: Reference | None = None
    """Given unless it stands inside its dataspace."""


class MoveView(Struct, frozen=True):
    instance_id: str
    items_copied: int
    last_error: str | None


class DataspaceView(Struct, frozen=True):
    """As much of a definition as the caller is shown."""

    name: str
    owner: str | None
    data_type: str
    instance_id: str
    available: bool = True
    default_ttl_ms: int = 0
    delete_on_undeployment: bool = False
    grants: dict[str, Rights] | None = None
    schema: Schema | None = None
    listeners: list[ListenerView] = []
    action: str | None = None
    encrypted: bool = False
    max_bytes: int = 0
    used_bytes: int | None = None
    max_requests_per_second: int = 0
    move: MoveView | None = None

    building: frozenset[tuple[str, str]] = frozenset()
    """The tables and fields whose indexes are not whole yet."""


class ServiceView(Struct, frozen=True):
    service: Service
    token: str | None = None
    token_id: str | None = None
    with_secret: bool = False
    with_token_ids: bool = False
    action: str | None = None


class PluginView(Struct, frozen=True):
    name: str
    version: str
    class_name: str

    instances: dict[str, tuple[str, bool]]
    """By id, the name and whether it answers."""


class SpaceTypeView(Struct, frozen=True):
    name: str
    content: list[DataspaceView] | list[PluginView]


View = DataspaceView | ListenerView | ServiceView | SpaceTypeView | PluginView
