"""What the admin does: sets the stage, takes rights and tokens away and gives them back, and moves dataspaces."""

import asyncio
import itertools
import time
from contextlib import suppress

from tests.rig.cluster import INSTANCES
from tests.rig.followers import Watcher
from tests.rig.gateway import NAME, OWNER, Identity, dataspace_tag
from tests.rig.history import IN_DOUBT, PRIVATE, PUBLIC, SPACES, Ruling
from tests.support.events import listen
from tests.support.wire import grant, grants, service_tag, tag

MEMBER = "Rig.Member"
MAX_BYTES = 2**30


class InDoubt(Exception):
    """The call may still take effect, at any time."""


class Admin:
    def __init__(self, gateway, chance):
        self.gateway, self.chance = gateway, chance

    async def once(self, function, content):
        """Repeats the call only while ADS says that nothing happened."""
        while True:
            error, root = await self.gateway.admin(self.chance.randrange(2), function, content)
            if not error:
                return root[0] if len(root) else root
            if error != "Unavailable":
                if error not in IN_DOUBT:
                    self.gateway.history.mishaps.append(f"{function} was answered with {error}: {root.text}")
                await asyncio.sleep(0.05)
                raise InDoubt
            await asyncio.sleep(0.05)

    async def insist(self, function, content):
        while True:
            with suppress(InDoubt):
                return await self.once(function, content)

    async def definition(self, space):
        return await self.insist("get-dataspace-schema", dataspace_tag(space))

    async def set_up(self, receiver):
        """Gives the identity that works in each space."""
        identities = {}
        for space, service in ((PUBLIC, MEMBER), (PRIVATE, OWNER)):
            await self.insist("register-service", service_tag(service, endpoint=receiver.endpoint_for(service)))
            identities[space] = Identity(service, (await self.insist("issue-token", service_tag(service))).get("token"))
            content = [grants(grant(service, "CRUD"))] * (space == PUBLIC) + [tag("listeners", listen(service))]
            options = {"private": space == PRIVATE, "encrypted": space == PRIVATE, "max_bytes": MAX_BYTES}
            await self.insist("create", dataspace_tag(space, *content, data_type="key-value", **options))
        return identities

    async def keep_moving(self):
        history = self.gateway.history
        for space in itertools.cycle(SPACES):
            await asyncio.sleep(self.chance.uniform(0.5, 2))
            (target,) = set(INSTANCES) - {(found := await self.definition(space)).get("instance-id")}
            while found.get("instance-id") != target:
                if not found.get("progress"):
                    history.moves_asked[space] = history.moves_asked.get(space, 0) + 1
                    with suppress(InDoubt):
                        await self.once("move", dataspace_tag(space, instance_id=target))
                await asyncio.sleep(0.2)
                found = await self.definition(space)
            history.moves_done += 1


class Warden:
    """Shuts a guest out and lets it in again, by its right and by its token in turn.

    A call in doubt could undo any later one, so after such a call a new guest takes over.
    """

    def __init__(self, admin, receiver):
        self._admin, self._receiver = admin, receiver
        self._rulings = admin.gateway.history.rulings
        self._watching = None
        self.guest = None

    async def run(self):
        try:
            for number in itertools.count():
                with suppress(InDoubt):
                    await self._host(f"Rig.Guest{number}")
        finally:
            if self._watching:
                self._watching.cancel()

    async def _host(self, service):
        once = self._admin.once
        endpoint = self._receiver.endpoint_for(service, is_guest=True)
        issued = await once("register-service", service_tag(service, endpoint=endpoint))
        await self._authorize(service, "CRUD")
        await once("add-listener", listen(service, listener_id="guest", dataspace=NAME))
        self._become(service, issued)
        while True:
            await self._rule("right", allows=True)
            await self._authorize(service, "0000")
            await self._rule("right", allows=False)
            await self._authorize(service, "CRUD")
            await self._rule("right", allows=True)
            await once("revoke-token", service_tag(service, all=True))
            await self._rule("token", allows=False)
            self._become(service, await once("issue-token", service_tag(service)))

    async def _authorize(self, service, rights):
        await self._admin.once("authorize", dataspace_tag(PUBLIC, grants(grant(service, rights))))

    def _become(self, service, issued):
        self.guest = Identity(service, issued.get("token"))
        if self._watching:
            self._watching.cancel()
        watcher = Watcher(self._admin.gateway, self.guest, self._admin.chance, is_guest=True)
        self._watching = asyncio.create_task(watcher.run())

    async def _rule(self, about, allows):
        self._rulings.append(ruling := Ruling(*self.guest, about, allows, time.monotonic()))
        await asyncio.sleep(self._admin.chance.uniform(0.15, 0.5))
        if about == "right":  # A token never comes back.
            ruling.end = time.monotonic()
