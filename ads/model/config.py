"""How a node is set up."""

from msgspec import Struct

from ads.model.commands import DataspaceSpec
from ads.model.limits import Limits


class InstanceConfig(Struct, frozen=True):
    id: str
    plugin: str
    name: str
    settings: dict[str, str]


class Config(Struct, frozen=True):
    instances: list[InstanceConfig]
    system_instance: str
    dataspaces: list[DataspaceSpec] = []
    limits: Limits = Limits()

    deploy_folder: str | None = None
    """Relative to the data directory."""

    master_keys: list[bytes] = []
    """From the environment, newest first."""


DEFAULT_CONFIG = Config([InstanceConfig("main", "sqlite", "main", {"path": "main.db"})], "main")
