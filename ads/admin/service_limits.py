"""Bounds what a service can add to the catalogue, which every process holds in memory. The admin is not bound."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from ads.catalog.catalog import Catalog
from ads.model import limits
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Refusal
from ads.model.rights import Caller
from ads.runtime.pacing import paced
from plugdb import pack

_changing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@asynccontextmanager
async def checked(catalog: Catalog, caller: Caller, old: Definition | None, new: Definition) -> AsyncIterator[None]:
    """Refuses a change that grows past a limit. The block stores it before the service's next change is checked."""
    if caller.is_admin:
        yield
        return
    _check_grants(catalog, old, new)
    async with _changing.setdefault(caller.name, asyncio.Lock()):
        if new.owner:
            await catalog.system.refresh()
            await _check_owned(catalog, old, new)
        yield


def _check_grants(catalog: Catalog, old: Definition | None, new: Definition) -> None:
    services = catalog.system.services
    before = len(old.grants.keys() - services.keys()) if old else 0
    if len(new.grants.keys() - services.keys()) > max(before, limits.UNREGISTERED_GRANTS):
        message = (
            f"a dataspace grants rights to at most {limits.UNREGISTERED_GRANTS:,} services that are not registered"
        )
        raise Refusal(Error.LimitExceeded, message)


async def _check_owned(catalog: Catalog, old: Definition | None, new: Definition) -> None:
    claims = [each for each in catalog.system.claims.values() if each.owner == new.owner and each.name != new.name]
    most = catalog.limits
    if not old and len(claims) >= most.service_dataspaces:
        raise _refusal(f"a service makes at most {most.service_dataspaces:,} private dataspaces", "service-dataspaces")
    homes = catalog.mirrors
    found = (homes[each.instance_id].definitions.get(each.dataspace_id) for each in claims if each.instance_id in homes)
    others = [each for each in found if each]
    if _subscriptions(new) > (_subscriptions(old) if old else 0) and (
        sum(map(_subscriptions, [new, *others])) > most.service_subscriptions
    ):
        message = f"a service's private dataspaces have at most {most.service_subscriptions:,} listeners together"
        raise _refusal(message, "service-subscriptions")
    if _size(new) > (_size(old) if old else 0) and (
        sum(await paced(new.id, map(_size, [new, *others]))) > most.service_definition_bytes
    ):
        message = (
            f"the definitions of a service's private dataspaces hold at most {most.service_definition_bytes:,} bytes"
        )
        raise _refusal(message, "service-definition-bytes")


def _subscriptions(definition: Definition) -> int:
    return sum(len(listener.services) for listener in definition.listeners.values())


def _size(definition: Definition) -> int:
    return len(pack(definition))


def _refusal(message: str, setting: str) -> Refusal:
    return Refusal(Error.LimitExceeded, f"{message}; remove some, or ask the admin to raise the setting {setting}")
