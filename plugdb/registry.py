"""Finds plugins by their entry points and gives them their settings."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import msgspec

from plugdb.contract import Backend
from plugdb.errors import Misconfigured

GROUP = "ads.plugins"


class Plugin(msgspec.Struct, frozen=True):
    name: str
    version: str
    backend_type: type[Backend[Any]]

    @property
    def class_name(self) -> str:
        return f"{self.backend_type.__module__}.{self.backend_type.__qualname__}"

    def configure(self, settings: Mapping[str, str], data_dir: Path) -> Backend[Any]:
        settings_type = self.backend_type.settings_type
        known = sorted(field.encode_name for field in msgspec.structs.fields(settings_type))
        for name in settings:
            if name not in known:
                raise Misconfigured(f"the {self.name} plugin has no setting {name!r}; it takes {', '.join(known)}")
        try:
            return self.backend_type(msgspec.convert(settings, settings_type, strict=False), data_dir)
        except msgspec.ValidationError as error:
            raise Misconfigured(f"wrong settings for the {self.name} plugin: {error}") from error


def find_plugin(name: str) -> Plugin:
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        raise Misconfigured(f"no plugin is called {name!r}; installed are {', '.join(sorted(installed.names))}")
    entry = installed[name]
    try:
        backend_type = entry.load()
    except ModuleNotFoundError as error:
        raise Misconfigured(f"the {name} plugin needs the module {error.name}: {_install_command(entry)}") from error
    return Plugin(name, entry.dist.version if entry.dist else "", backend_type)


def _install_command(entry: EntryPoint) -> str:
    """By convention, the extra that holds a plugin's driver has the plugin's name."""
    distribution = entry.dist.name if entry.dist else ""
    return f"pip install '{distribution}[{entry.name}]'"
