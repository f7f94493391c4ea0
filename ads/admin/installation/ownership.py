"""Decides which installation owns an instance. Nothing here writes, so `ads check` can apply the same rules."""

import secrets
import socket
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from ads.catalog.mirror import PREFIX, read_custody
from ads.catalog.records import Custody
from ads.model.errors import StartError
from ads.storage import layout
from ads.storage.instance import Instance

SYSTEM_PREFIXES = (PREFIX + b"claims/", PREFIX + b"services/")


class Found(Struct, frozen=True):
    custody: Custody
    adopt: bool | str
    has_system_tables: bool
    """Only this shows that a store which no installation has claimed yet is a system instance."""
    last_installation: str | None
    """This node belonged to that installation when it last used the instance."""


async def survey(instance: Instance, last_installation: str | None = None) -> Found:
    custody, has_tables = await read_custody(instance), False
    for prefix in () if custody.installation else SYSTEM_PREFIXES:
        stop = layout.successor(prefix)
        page = await instance.scan(layout.CATALOG, prefix, stop, reverse=False, limit=1, values=False)
        has_tables = has_tables or bool(page.rows)
    return Found(custody, instance.adopt, has_tables, last_installation)


def as_system(system_id: str, found: Mapping[str, Found], *, follows: bool = False) -> Custody:
    """Returns the custody that the configured system instance should have. `found` has every instance that answers."""
    own = found[system_id]
    custody, others = own.custody, {key: each for key, each in found.items() if key != system_id}
    if custody.installation and (custody.is_system or follows):
        return _taken(system_id, own, custody.installation)
    if custody.arriving and any(each.custody.handed_over == custody.arriving for each in others.values()):
        return replace(custody, system_id="", arriving="")
    for key, other in others.items():
        if _is_the_right_one(own, other):
            or_else = f". If {key} belongs to another installation, the setting adopt = true takes it over"
            raise StartError(
                f'the system instance is {key}, not {system_id}: say system-instance="{key}" in the config file. '
                f"Only `ads system move` changes it{'' if custody.installation else or_else}"
            )
    new = _taken(system_id, own, f"{socket.gethostname()[:32]}-{secrets.token_hex(4)}")
    for key, other in others.items():
        _taken(key, other, new.installation)  # A start that will be refused must not found an installation.
    return replace(new, system_id="", arriving="")


def _is_the_right_one(configured: Found, other: Found) -> bool:
    if configured.custody.installation:
        return other.custody.installation == configured.custody.installation and other.custody.is_system
    if other.custody.installation:
        is_to_be_adopted = other.adopt and other.custody.installation != other.last_installation
        return other.custody.is_system and not configured.has_system_tables and not is_to_be_adopted
    return other.has_system_tables and not configured.has_system_tables and not other.adopt


def as_member(instance_id: str, found: Found, installation: str, system_id: str) -> Custody:
    """Returns the custody that an instance should have, once the installation is known."""
    custody = _taken(instance_id, found, installation)
    # A node that has not yet heard of a move must not depose the new system instance.
    stays = found.custody.installation == installation and (custody.is_system or instance_id == system_id)
    return custody if stays else replace(custody, system_id=system_id)


def _taken(instance_id: str, found: Found, installation: str) -> Custody:
    custody, owner = found.custody, found.custody.installation
    has_lost_it = not custody.adopters.isdisjoint({installation, found.last_installation} - {owner})
    if owner not in ("", installation, found.adopt) and (found.adopt is not True or has_lost_it):
        raise Foreign(instance_id, found)
    adopters = custody.adopters | {installation} if found.adopt else custody.adopters
    store_id = custody.store_id or secrets.token_hex(8)
    return replace(custody, installation=installation, store_id=store_id, adopters=adopters)


class Foreign(StartError):
    def __init__(self, instance_id: str, found: Found) -> None:
        self.instance_id, custody = instance_id, found.custody
        role = "as its system instance" if custody.is_system else f"whose system instance is {custody.system_id}"
        if found.adopt:
            cure = f"An instance is adopted once; to take it again, give adopt the value {custody.installation}"
        else:
            cure = "To take it over with its dataspaces, give it the setting adopt = true"
        super().__init__(
            f"database instance {instance_id} belongs to another installation, {custody.installation}, {role}. "
            f"If that is this ADS, check system-instance in the config file; if not, use another namespace. {cure}"
        )


def check_distinct(store_ids: Mapping[str, str]) -> None:
    seen: dict[str, str] = {}
    for key, store_id in store_ids.items():
        if store_id and seen.setdefault(store_id, key) != key:
            raise StartError(
                f"instances {seen[store_id]} and {key} are the same store, or copies of one; give one another namespace"
            )
