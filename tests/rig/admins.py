"""What the admin does: sets the stage, takes rights and tokens away and gives them back, and moves dataspaces."""

import asyncio
import itertools
import time
from contextlib import asynccontextmanager, suppress

from tests.rig.dataspaces import DATASPACES
from tests.rig.followers import Watcher
from tests.rig.gateway import Identity
from tests.rig.history import IN_DOUBT, PUBLIC, Ruling
from tests.support.events import listen
from tests.support.wire import grant, grants, service_tag, tag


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
        return await self.insist("get-dataspace-schema", DATASPACES[space].tag())

    async def register(self, service, endpoint=None):
        await self.insist("register-service", service_tag(service, endpoint=endpoint))
        return Identity(service, (await self.insist("issue-token", service_tag(service))).get("token"))

    async def set_up(self, receiver, homes, *also_admitted):
        """Creates each space on its home instance, and gives the identity that works in it."""
        identities = {}
        for space, home in homes.items():
            dataspace = DATASPACES[space]
            service, is_private = dataspace.service, dataspace.is_private
            identities[space] = await self.register(service, receiver.endpoint_for(service))
            rights = grants(*(grant(each, "CRUD") for each in (service, *also_admitted)))
            content = [dataspace.schema, rights * (not is_private), tag("listeners", listen(service))]
            options = {"private": is_private, "encrypted": dataspace.is_encrypted, "max_bytes": dataspace.max_bytes}
            await self.insist(
                "create", dataspace.tag(*content, data_type=dataspace.data_type, instance_id=home, **options)
            )
        return identities

    async def keep_moving(self, turns, homes):
        """In each of its turns, a space leaves its home for any other instance, or comes back."""
        history, instances = self.gateway.history, self.gateway.nodes[0].instances
        for space in itertools.cycle(turns):
            await asyncio.sleep(self.chance.uniform(0.5, 2))
            found, target = await self.definition(space), homes[space]
            if found.get("instance-id") == target:
                target = self.chance.choice([each for each in instances if each != target])
            while found.get("instance-id") != target:
                if not found.get("progress"):
                    history.moves_asked[space] = history.moves_asked.get(space, 0) + 1
                    with suppress(InDoubt):
                        await self.once("move", DATASPACES[space].tag(instance_id=target))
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
        self._numbers = itertools.count()
        self._turn = asyncio.Lock()
        self._is_admitted = False
        """Whether the guest has its right and its token, with no call in doubt."""
        self.guest = None

    async def run(self):
        try:
            for shut_out_for_a_while in itertools.cycle((self._suspend_right, self._replace_token)):
                async with self._turn:
                    await self._admit()
                    try:
                        await self._rule("right", allows=True)
                        await shut_out_for_a_while()
                    except InDoubt:
                        self._is_admitted = False
        finally:
            if self._watching:
                self._watching.cancel()

    @asynccontextmanager
    async def waiting(self):
        """Makes no admin call meanwhile, and begins with a guest who is let in."""
        async with self._turn:
            await self._admit()
            yield

    async def banish(self, about):
        """Revokes the guest's "right" or "token" for good. It goes on trying until a new guest takes over."""
        await self._admin.insist(*(self._authorization("0000") if about == "right" else self._revocation()))
        self._rulings.append(Ruling(*self.guest, about, False, time.monotonic()))
        self._is_admitted = False

    async def _admit(self):
        while not self._is_admitted:
            with suppress(InDoubt):
                service, once = f"Rig.Guest{next(self._numbers)}", self._admin.once
                endpoint = self._receiver.endpoint_for(service, is_guest=True)
                issued = await once("register-service", service_tag(service, endpoint=endpoint))
                await once(*self._authorization("CRUD", service))
                await once("add-listener", listen(service, listener_id="guest", dataspace=DATASPACES[PUBLIC].name))
                self._become(service, issued)
                self._is_admitted = True

    async def _suspend_right(self):
        await self._admin.once(*self._authorization("0000"))
        await self._rule("right", allows=False)
        await self._admin.once(*self._authorization("CRUD"))

    async def _replace_token(self):
        await self._admin.once(*self._revocation())
        await self._rule("token", allows=False)
        self._become(self.guest.service, await self._admin.once("issue-token", service_tag(self.guest.service)))

    def _authorization(self, rights, service=None):
        return "authorize", DATASPACES[PUBLIC].tag(grants(grant(service or self.guest.service, rights)))

    def _revocation(self):
        return "revoke-token", service_tag(self.guest.service, all=True)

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
