"""Finds dataspaces by name, across all instances."""

import asyncio
import time
from functools import partial

from msgspec import Struct

from ads.commit.instance import Instance
from ads.commit.keyring import Keyring
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Refusal
from ads.model.limits import Limits
from ads.resolve.lease import Lease
from ads.resolve.mirror import Mirror
from ads.resolve.records import Claim
from ads.resolve.system import System
from ads.tasks import best_effort

HEALTH_SECONDS = 2
JOURNAL_SECONDS = 0.2


class Dataspace(Struct, frozen=True, gc=False):
    definition: Definition
    home: Mirror


class Catalog:
    def __init__(self, instances: list[Instance], system_id: str, keyring: Keyring, limits: Limits) -> None:
        self.limits = limits
        self.keyring = keyring
        self.mirrors = {instance.id: Mirror(instance) for instance in instances}
        for mirror in self.mirrors.values():
            mirror.instance.key_of = partial(self.key_of, mirror)
        self.system = System(self.mirrors, system_id)
        self.lease = Lease(self.system)

        self.awaited: dict[str, Instance] = {}
        """By full name, the config file's dataspaces whose instances have not come up yet."""

    def key_of(self, home: Mirror, space: str) -> bytes:
        if not (definition := home.definitions.get(space)):
            raise home.instance.unavailable()
        return self.keyring.unwrap(definition.wrapped_key, definition.name)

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

    async def put_in_force(self) -> None:
        """Returns once this process's changes hold on every node, and are in its own journal of revocations."""
        for home in self.mirrors.values():
            if not home.is_current(0) and home.polled_at >= 0:
                async with best_effort(JOURNAL_SECONDS):
                    await home.refresh(0)
        await self.lease.wait_out()

    async def health(self, seconds: float | None = None) -> dict[str, bool]:
        """Brings every mirror up to date, and says by id which instances answered in time."""

        async def answers(mirror: Mirror | System) -> bool:
            try:
                await asyncio.wait_for(mirror.refresh(), seconds)
            except (Refusal, TimeoutError):
                return False
            return True

        current = [self.system if mirror is self.system.home else mirror for mirror in self.mirrors.values()]
        return dict(zip(self.mirrors, await asyncio.gather(*map(answers, current)), strict=True))

    def home_named(self, instance_id: str | None) -> Mirror:
        """By default the first."""
        if home := self.mirrors.get(instance_id or next(iter(self.mirrors))):
            return home
        raise Refusal(Error.DoesNotExist, f"there is no database instance {instance_id}")

    def home_of(self, claim: Claim) -> Mirror:
        if home := self.mirrors.get(claim.instance_id):
            return home
        raise Refusal(Error.Unavailable, f"database instance {claim.instance_id} is not in this node's config")
