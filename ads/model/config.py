"""What the config file says."""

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


DEFAULT_CONFIG = Config([InstanceConfig("main", "sqlite", "main", {"path": "main.db"})], "main")
