"""After the faults: reads what is stored, and gives the streams time to catch up."""

import asyncio
import time

from tests.rig.clients import LEASE_SECONDS, LONGEST_TTL_SECONDS
from tests.rig.dataspaces import COLORS
from tests.rig.history import JOB, JOBS, SPACES, Step

CATCH_UP_SECONDS = 30
RECOVERY_SECONDS = 120


class Ending:
    def __init__(self, admin, identities, workloads):
        self._admin, self._identities, self._workloads = admin, identities, workloads
        self._history = admin.gateway.history

    async def run(self):
        """A request whose sender gave up may still land, so this repeats until two reads agree."""
        history = self._history
        async with asyncio.timeout(RECOVERY_SECONDS):
            for space in SPACES:  # After a rewind, ADS builds the indexes again.
                while (await self._admin.definition(space)).xpath(".//*[@building='true']"):
                    await asyncio.sleep(0.1)
            while True:
                await self._empty_jobs()
                before = [await self._read_all(space) for space in SPACES]
                history.settled_at = time.monotonic()
                await asyncio.gather(*map(self._catch_up, SPACES))
                for space in SPACES:
                    history.used_bytes[space] = int((await self._admin.definition(space)).get("used-bytes"))
                    for color in COLORS if self._workloads[space].is_indexed else ():
                        await self._read_all(space, color)
                heard = [(stream, len(stream.deliveries)) for stream in history.streams]
                after = [await self._read_all(space) for space in SPACES]
                if list(map(_contents, before)) == list(map(_contents, after)):
                    break
        history.last_reads = {call.space: call.number for call in after}
        for stream, count in heard:
            stream.deliveries = stream.deliveries[:count]

    async def _answered(self, space, make_request):
        admin = self._admin
        return await admin.gateway.insist(self._identities[space], make_request, lambda: admin.chance.randrange(2))

    async def _empty_jobs(self):
        """Steps the clocks past every lease and expiry, finishes the jobs, and waits for the expired items to go."""
        workload, offsets = self._workloads[JOBS], [step.offset for step in self._history.clock_steps]
        for node in self._admin.gateway.nodes:
            node.clock.set_offset(max([0, *offsets]) + LEASE_SECONDS + LONGEST_TTL_SECONDS)

        def take():
            return workload.call(Step("take", JOB, lease=LEASE_SECONDS))

        while (taken := await self._answered(JOBS, take)).wrote:
            await self._answered(JOBS, lambda: workload.call(Step("delete", taken.steps[0].key)))
        last = await self._answered(JOBS, lambda: workload.call(workload.add("brief/", ttl=0.01)))
        give_up = time.monotonic() + CATCH_UP_SECONDS
        while "listener" not in self._have_heard(JOBS, "expire", last.steps[0].key) and time.monotonic() < give_up:
            await asyncio.sleep(0.05)

    async def _read_all(self, space, color=None):
        keys = {step.key for call in self._history.calls if call.space == space for step in call.steps}
        steps = [Step("get", key) for key in keys]
        return await self._answered(space, lambda: self._workloads[space].call(*steps, prefix="", color=color))

    async def _catch_up(self, space):
        """Writes a marker until the listener and the watcher have both heard of it."""
        workload, give_up = self._workloads[space], time.monotonic() + CATCH_UP_SECONDS
        marker = f"end/{self._history.settled_at}"
        while time.monotonic() < give_up:
            await self._answered(space, lambda: workload.call(workload.write("put", marker)))
            await asyncio.sleep(0.15)
            if self._have_heard(space, "put", marker) == {"listener", "watch"}:
                return
        self._history.mishaps.append(f"the {space} streams had not caught up after {CATCH_UP_SECONDS} s")

    def _have_heard(self, space, operation, key):
        """The kinds of stream that have lately told of this."""
        return {
            stream.kind
            for stream in self._history.streams
            if stream.space == space and not stream.is_guest and not stream.expired
            for delivery in stream.deliveries[-20:]
            if any(change.key == key and change.operation == operation for change in delivery.changes)
        }


def _contents(call):
    pairs = zip(call.steps, call.results, strict=True)
    return {step.key: result for step, result in pairs if not result.error and not step.key.startswith("end/")}
