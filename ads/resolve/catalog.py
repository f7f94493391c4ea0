"""Finds dataspaces by name, across all instances."""

import asyncio
import time

from msgspec import Struct

from ads.commit.instance import Instance
from ads.commit.keyring import Keyring
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Refusal
from ads.resolve.lease import Lease
from ads.resolve.mirror import Mirror
from ads.resolve.records import Claim

HEALTH_SECONDS = 2


class Dataspace(Struct, frozen=True, gc=False):
    definition: Definition
    home: Mirror


class Catalog:
    def __init__(self, instances: list[Instance], system_id: str, keyring: Keyring) -> None:
        self.keyring = keyring
        self.mirrors = {instance.id: Mirror(instance, keyring) for instance in instances}
        self.system = self.mirrors[system_id]
        self.lease = Lease(self.system)

        self.awaited: dict[str, Instance] = {}
        """By full name, the config file's dataspaces whose instances have not come up yet."""

    async def find(self, full_name: str) -> Dataspace | None:
        """The caller has made the system mirror current; this brings the dataspace's own as far."""
        claim = self.system.claims.rows.get(full_name)
        if not claim:
            if instance := self.awaited.get(full_name):
                raise instance.unavailable()
            return None
        home = self.home_of(claim)
        if not home.is_current(self.system.polled_at):
            await home.refresh(self.system.polled_at)
        definition = home.definitions.rows.get(claim.dataspace_id)
        if definition and definition.state == "active":
            return Dataspace(definition, home)
        # A copy may be taking over the name just now. It counts as active from the moment that it has the claim.
        await home.refresh()
        await self.system.refresh()
        if self.system.claims.get(full_name) != claim:
            return await self.find(full_name)
        definition = home.definitions.get(claim.dataspace_id)
        return Dataspace(definition, home) if definition and definition.state in ("active", "staged") else None

    def active_on(self, home: Mirror) -> dict[str, Dataspace]:
        """By id, as far as the mirrors know."""
        return {
            definition.id: Dataspace(definition, home)
            for definition in home.definitions.values()
            if definition.state == "active" and self.is_claimed(home, definition)
        }

    def is_claimed(self, home: Mirror, definition: Definition) -> bool:
        claim = self.system.claims.get(definition.full_name)
        return claim is not None and (claim.dataspace_id, claim.instance_id) == (definition.id, home.instance.id)

    def changes(self, home: Mirror) -> int:
        """Grows whenever the mirrors learn of a change that may concern the instance's dataspaces."""
        return self.system.services.changes + self.system.claims.changes + home.definitions.changes

    async def catch_up(self, home: Mirror, max_age: float) -> None:
        await self.system.refresh(time.perf_counter() - max_age)
        await home.refresh(self.system.polled_at)

    async def health(self, seconds: float | None = None) -> dict[str, bool]:
        """Brings every mirror up to date, and says by id which instances answered in time."""

        async def answers(mirror: Mirror) -> bool:
            try:
                await asyncio.wait_for(mirror.refresh(), seconds)
            except (Refusal, TimeoutError):
                return False
            return True

        return dict(zip(self.mirrors, await asyncio.gather(*map(answers, self.mirrors.values())), strict=True))

    def home_named(self, instance_id: str | None) -> Mirror:
        """By default the first."""
        if home := self.mirrors.get(instance_id or next(iter(self.mirrors))):
            return home
        raise Refusal(Error.DoesNotExist, f"there is no database instance {instance_id}")

    def home_of(self, claim: Claim) -> Mirror:
        if home := self.mirrors.get(claim.instance_id):
            return home
        raise Refusal(Error.Unavailable, f"database instance {claim.instance_id} is not in this node's config")
