"""Defines a node's configuration."""

from msgspec import Struct

from ads.model.commands import DataspaceSpec
from ads.model.limits import Limits


class InstanceConfig(Struct, frozen=True):
    id: str
    plugin: str
    name: str
    settings: dict[str, str]

    adopt: bool | str = False
    """True takes the store over from any other installation, and a name takes it only from that installation."""


class Config(Struct, frozen=True):
    instances: list[InstanceConfig]
    system_instance: str
    dataspaces: list[DataspaceSpec] = []
    limits: Limits = Limits()

    deploy_folder: str | None = None
    """The path is relative to the data directory."""

    master_keys: list[bytes] = []
    """The keys come from the environment, newest first."""

    follows_system: bool = False
    """A worker that replaces another sets this, since the system instance may have moved after the config was read."""


DEFAULT_CONFIG = Config([InstanceConfig("main", "sqlite", "main", {"path": "main.db"})], "main")
