"""Finds callers by their tokens and dataspaces by their names, in a leased copy of the catalogue."""

import asyncio
import hashlib
import secrets
import time
from contextlib import suppress
from functools import partial

from msgspec import Struct

from ads.catalog.mirror import Mirror
from ads.catalog.records import Claim, Presence
from ads.catalog.system import System
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Refusal
from ads.model.limits import Limits
from ads.model.rights import ADMIN, Caller
from ads.runtime.tasks import best_effort
from ads.storage.instance import Instance
from ads.storage.keyring import Keyring
from ads.storage.participants import Participant, Participants
from plugdb import Conflict

LEASE_SECONDS = 0.1
CLOCK_DRIFT = 1.05
SIGN_IN_PAUSE_SECONDS = 1


class Lease:
    """Lets a process trust its copy of the catalogue for a moment, yet puts admin calls in force at once.

    A process may use a copy that is up to LEASE_SECONDS old, but only while its presence record stands. An admin
    call that finds other presences waits that long before it returns. It also marks them as doubted: a live
    process then signs in again, and the record of a dead one is deleted, so a lone process never waits twice.
    """

    def __init__(self, system: System) -> None:
        self._system = system
        self._id = secrets.token_hex(8)
        self._stamp: int | None = None
        self._signing_in: asyncio.Task[None] | None = None

    def _is_present(self) -> bool:
        presence = self._system.presences.rows.get(self._id)
        return presence is not None and presence.stamp == self._stamp

    def is_held(self) -> bool:
        system = self._system
        is_current = system.polled_at >= max(time.perf_counter() - LEASE_SECONDS, system.home.written_at)
        return is_current and self._is_present()

    async def renew(self) -> None:
        await self._system.refresh()
        if not self._is_present() and (not self._signing_in or self._signing_in.done()):
            # Without a lease each request polls for itself, so none has to wait for this write.
            self._signing_in = asyncio.create_task(self._sign_in())

    async def _sign_in(self) -> None:
        presences = self._system.presences
        try:
            self._stamp = (await presences.replace(self._id, presences.get(self._id), Presence())).stamp
        except Conflict:
            pass
        except Refusal:
            await asyncio.sleep(SIGN_IN_PAUSE_SECONDS)

    async def wait_out(self) -> None:
        """Returns once no other process can be using a copy from before this call."""
        presences = self._system.presences
        try:
            await self._system.refresh()
            others = {key: presence for key, presence in presences.items() if key != self._id}
            if not others:
                return
            doubted = await asyncio.gather(*(self._doubt(key, presence) for key, presence in others.items()))
        except Refusal:
            others, doubted = {}, []
        await asyncio.sleep(LEASE_SECONDS * CLOCK_DRIFT)
        for key, presence in zip(others, doubted, strict=True):
            if presence:
                with suppress(Conflict, Refusal):
                    await presences.delete(key, presence)

    async def _doubt(self, key: str, presence: Presence) -> Presence | None:
        if presence.doubted:
            return presence
        with suppress(Conflict):
            return await self._system.presences.replace(key, presence, Presence(doubted=True))
        return None

    async def release(self) -> None:
        """Signs out, so that the next admin call need not wait. The process must have stopped serving."""
        with suppress(Conflict):
            async with best_effort(1):
                if self._signing_in:
                    await self._signing_in
                await self._system.refresh()
                if presence := self._system.presences.get(self._id):
                    await self._system.presences.delete(self._id, presence)


HEALTH_SECONDS = 2
JOURNAL_SECONDS = 0.2


class Dataspace(Struct, frozen=True, gc=False):
    definition: Definition
    home: Mirror


class Catalog:
    def __init__(
        self, instances: list[Instance], system_id: str, keyring: Keyring, limits: Limits, admin_token: str
    ) -> None:
        self.limits = limits
        self.keyring = keyring
        self.mirrors = {instance.id: Mirror(instance) for instance in instances}
        for mirror in self.mirrors.values():
            mirror.instance.key_of = partial(self.key_of, mirror)
        self.system = System(self.mirrors, system_id)
        self.lease = Lease(self.system)
        self.participants = Participants(instances, lambda instance_id: self.mirrors[instance_id].refresh())

        self.awaited: dict[str, Instance] = {}
        """These are the config file's dataspaces, by full name, whose instances have not come up yet."""

        self._admin_digest = digest(admin_token)
        self._callers_by_digest: dict[bytes, Caller] = {}
        self._callers_by_token: dict[str, Caller] = {}
        self._indexed_at = -1

    async def identify(self, token: str) -> Caller:
        """Returns the token's caller, and makes the system mirror current enough for a request that starts now."""
        if not self.lease.is_held():
            await self.lease.renew()
        if self._indexed_at != self.system.services.changes:
            self._index_tokens()
        if caller := self._callers_by_token.get(token):
            return caller
        if caller := self._callers_by_digest.get(digest(token)):
            return self._callers_by_token.setdefault(token, caller)
        raise Refusal(Error.Unauthenticated, "the token is unknown or has been revoked")

    async def identify_observer(self, token: str) -> Caller:
        """Recognises the admin even while the system instance is down, which is when metrics are needed most."""
        return ADMIN if digest(token) == self._admin_digest else await self.identify(token)

    def _index_tokens(self) -> None:
        self._callers_by_digest = {
            token_digest: service.as_caller()
            for service in self.system.services.values()
            for token_digest in service.tokens.values()
        } | {self._admin_digest: ADMIN}
        self._callers_by_token, self._indexed_at = {}, self.system.services.changes

    def key_of(self, home: Mirror, space: str) -> bytes:
        if not (definition := home.definitions.get(space)):
            raise home.instance.unavailable()
        return self.keyring.unwrap(definition.wrapped_key, definition.name)

    async def find(self, full_name: str) -> Dataspace | None:
        """Brings the dataspace's mirror as far as the system mirror, which the caller must have made current."""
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

    def participant(self, dataspace: Dataspace) -> Participant:
        return self.participants.of(dataspace.home.instance, dataspace.definition.id)

    def active_on(self, home: Mirror) -> dict[str, Dataspace]:
        return {
            definition.id: Dataspace(definition, home)
            for definition in home.definitions.values()
            if definition.state == "active" and self.is_claimed(home, definition)
        }

    def is_claimed(self, home: Mirror, definition: Definition) -> bool:
        claim = self.system.claims.get(definition.full_name)
        return claim is not None and (claim.dataspace_id, claim.instance_id) == (definition.id, home.instance.id)

    def changes(self, home: Mirror) -> int:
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

        async def answers(mirror: Mirror | System) -> bool:
            try:
                await asyncio.wait_for(mirror.refresh(), seconds)
            except (Refusal, TimeoutError):
                return False
            return True

        current = [self.system if mirror is self.system.home else mirror for mirror in self.mirrors.values()]
        return dict(zip(self.mirrors, await asyncio.gather(*map(answers, current)), strict=True))

    def home_named(self, instance_id: str | None) -> Mirror:
        if home := self.mirrors.get(instance_id or next(iter(self.mirrors))):
            return home
        raise Refusal(Error.DoesNotExist, f"there is no database instance {instance_id}")

    def home_of(self, claim: Claim) -> Mirror:
        if home := self.mirrors.get(claim.instance_id):
            return home
        raise Refusal(Error.Unavailable, f"database instance {claim.instance_id} is not in this node's config")


def new_token() -> str:
    return "ads_" + secrets.token_urlsafe(32)


def digest(token: str) -> bytes:
    """A token is 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()
