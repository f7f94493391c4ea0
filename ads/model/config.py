"""How a node is set up."""

from msgspec import Struct

from ads.model.commands import DataspaceSpec
from ads.model.limits import Limits


class InstanceConfig(Struct, frozen=True):
    id: str
    plugin: str
    name: str
    settings: dict[str, str]

    adopt: bool | str = False
    """Whether to take it over from another installation, or the name of the one installation to take it from."""


class Config(Struct, frozen=True):
    instances: list[InstanceConfig]
    system_instance: str
    dataspaces: list[DataspaceSpec] = []
    limits: Limits = Limits()

    deploy_folder: str | None = None
    """Relative to the data directory."""

    master_keys: list[bytes] = []
    """From the environment, newest first."""

    follows_system: bool = False
    """Set for a worker that replaces another, since the system instance may have moved after the config was read."""


DEFAULT_CONFIG = Config([InstanceConfig("main", "sqlite", "main", {"path": "main.db"})], "main")
