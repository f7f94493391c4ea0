"""Defines the answers to admin calls."""

from msgspec import Struct

from ads.model.dataspaces import Interest, Reference, Schema
from ads.model.rights import Caller, Rights
from ads.model.services import Service


class DeliveryView(Struct, frozen=True):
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
    """This is None if the listener is shown inside its dataspace."""

    paused: frozenset[str] = frozenset()

    denied: frozenset[str] = frozenset()
    """These services lack the right to read, so their events are dropped."""


class MoveView(Struct, frozen=True):
    instance_id: str
    items_copied: int
    last_error: str | None


class DataspaceView(Struct, frozen=True):
    name: str
    owner: str | None
    data_type: str
    instance_id: str
    available: bool = True
    revision: int | None = None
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
    previous_values: bool = False
    move: MoveView | None = None

    note: str | None = None
    """The note explains why the stored schema was kept when a call asked for an older one."""

    building: frozenset[tuple[str, str]] = frozenset()
    """The indexes of these (table, field) pairs are still being built."""


class ServiceView(Struct, frozen=True):
    service: Service
    token: str | None = None
    token_id: str | None = None
    with_secret: bool = False
    with_token_ids: bool = False
    action: str | None = None
    revision: int | None = None


class HeldRights(Struct, frozen=True):
    dataspace: Reference
    rights: Rights

    available: bool
    """If false, the dataspace's instance is down, and these are the rights that this process last read."""


class RightsView(Struct, frozen=True):
    holder: Caller
    held: list[HeldRights]


class InstanceView(Struct, frozen=True):
    id: str
    name: str
    is_up: bool
    is_system: bool
    action: str | None = None


class PluginView(Struct, frozen=True):
    name: str
    version: str
    class_name: str
    instances: list[InstanceView]


class SpaceTypeView(Struct, frozen=True):
    name: str
    content: list[DataspaceView] | list[PluginView]


View = DataspaceView | ListenerView | ServiceView | SpaceTypeView | PluginView | InstanceView | RightsView
