"""A TCP proxy on loopback that delays, cuts and drops what passes through it."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Proxy:
    def __init__(self, chance, target=None):
        self.target = target
        """The server's port. None while it is down, because another process may then be given that port."""
        self._chance = chance
        self._harm, self._share, self._seconds = None, 0, 0
        self._begun = asyncio.Event()
        self._relays = set()
        self._awaited = {}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    @asynccontextmanager
    async def harming(self, harm, share, seconds, cue):
        """Does "delay", "cut" or "drop" to a share of the packets. A delay or a silence lasts up to `seconds`.

        It begins with the next request that holds the cue, or without one if none comes in `seconds`.
        """
        self._harm, self._share, self._seconds = harm, share, seconds
        try:
            self._begun = asyncio.Event()
            await self._set_on_cue(self._begun, cue, seconds)
            yield
        finally:
            self._harm = None

    async def passing(self, cue, seconds):
        """Returns as the next request that holds the cue passes, or after `seconds` without one."""
        await self._set_on_cue(asyncio.Event(), cue, seconds)

    async def _set_on_cue(self, event, cue, seconds):
        self._awaited[event] = cue
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), seconds)
            event.set()
        finally:
            del self._awaited[event]

    def _accept(self, reader, writer):
        self._relays.add(relay := asyncio.create_task(self._relay(reader, writer)))
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, from_client, to_client):
        writers, pumps = [to_client], []
        try:
            if self.target:
                with suppress(OSError):
                    from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target)
                    writers.append(to_server)
                    pumps.append(asyncio.create_task(self._pump(from_client, to_server, is_reply=False)))
                    pumps.append(asyncio.create_task(self._pump(from_server, to_client, is_reply=True)))
                    await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            for writer in writers:
                writer.close()

    async def _pump(self, source, sink, is_reply):
        with suppress(OSError):
            while data := await source.read(2**16):
                for event, cue in self._awaited.items():
                    if not is_reply and cue in data:
                        event.set()
                harm = self._harm if self._begun.is_set() and self._chance.random() < self._share else None
                if harm == "delay":
                    # A request that is held up still arrives, even if its sender has given up by then.
                    await asyncio.sleep(self._chance.uniform(0, self._seconds))
                elif harm == "cut" and is_reply:
                    sink.write(data[: self._chance.randrange(len(data))])
                    return
                elif harm == "drop" and is_reply:
                    await asyncio.sleep(self._seconds)
                    return
                if sink.is_closing():
                    return
                sink.write(data)
                await sink.drain()
