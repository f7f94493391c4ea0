"""After the faults: reads what is stored, and gives the streams time to catch up."""

import asyncio
import time

from tests.rig.history import SPACES, Step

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
            while True:
                before = [await self._read_all(space) for space in SPACES]
                history.settled_at = time.monotonic()
                await asyncio.gather(*map(self._catch_up, SPACES))
                for space in SPACES:
                    history.used_bytes[space] = int((await self._admin.definition(space)).get("used-bytes"))
                heard = [(stream, len(stream.deliveries)) for stream in history.streams]
                after = [await self._read_all(space) for space in SPACES]
                if list(map(_contents, before)) == list(map(_contents, after)):
                    break
        history.last_reads = {call.space: call.number for call in after}
        for stream, count in heard:
            stream.deliveries = stream.deliveries[:count]

    async def _answered(self, space, make_request):
        while True:
            node = self._admin.chance.randrange(2)
            if not (call := await self._admin.gateway.send(node, self._identities[space], make_request())).error:
                return call
            await asyncio.sleep(0.1)

    async def _read_all(self, space):
        keys = {step.key for call in self._history.calls if call.space == space for step in call.steps}
        steps = [Step("get", key) for key in keys]
        return await self._answered(space, lambda: self._workloads[space].call(*steps, prefix=""))

    async def _catch_up(self, space):
        """Writes a marker until the listener and the watcher have both heard of it."""
        workload, give_up = self._workloads[space], time.monotonic() + CATCH_UP_SECONDS
        marker = f"end/{self._history.settled_at}"
        while time.monotonic() < give_up:
            await self._answered(space, lambda: workload.call(workload.write("put", marker)))
            await asyncio.sleep(0.15)
            caught_up = {
                stream.kind
                for stream in self._history.streams
                if stream.space == space and not stream.is_guest and not stream.expired
                if any(change.key == marker for each in stream.deliveries[-20:] for change in each.changes)
            }
            if caught_up == {"listener", "watch"}:
                return
        self._history.mishaps.append(f"the {space} streams had not caught up after {CATCH_UP_SECONDS} s")


def _contents(call):
    pairs = zip(call.steps, call.results, strict=True)
    return {step.key: result for step, result in pairs if not result.error and not step.key.startswith("end/")}
