"""Callers for the loads that wrk cannot make, in which a request depends on a reply or must be awaited to its end."""

import asyncio
import math
import re
import statistics
import time


class Connection:
    """As little of HTTP as will do, since the load shares its cores with the service."""

    def __init__(self, space):
        self.space = space

    async def __aenter__(self):
        self.reader, self.writer = await asyncio.open_connection(*self.space.client.url[7:].split(":"))
        return self

    async def __aexit__(self, *_):
        self.writer.close()

    async def send(self, content):
        return await self.post(f'<ADS-request dataspace="{self.space.name}">{content}</ADS-request>')

    async def post(self, body, tolerated=None):
        """The reply's body, or None if it has the tolerated error. Any other failure voids the run."""
        headers = f"Host: ads\r\nAuthorization: Bearer {self.space.client.token}\r\nContent-Length: {len(body)}"
        self.writer.write(f"POST /v1/request HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        reply = await self.reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        if b"ADS-Failures: 0" in head:
            return reply
        if tolerated and f'error="{tolerated}"'.encode() in reply:
            return None
        raise SystemExit(f"A request like {body[:120]} failed: {reply[:500]}")


async def keep_calling(space, call, callers, goes_on):
    """Each caller repeats the call on its own connection. Gives each call's start and end, in seconds from now."""
    began, spans = time.perf_counter(), []

    async def caller():
        async with Connection(space) as connection:
            while goes_on(start := time.perf_counter() - began):
                await call(connection)
                spans.append((start, time.perf_counter() - began))

    await asyncio.gather(*(caller() for _ in range(callers)))
    return spans


def summary(spans, seconds=math.inf):
    """The figures that wrk would give. Calls that end after the seconds count for latency, but not for the rate."""
    ends = [end for _, end in spans]
    in_time = [end for end in ends if end <= seconds] or ends
    times = sorted((end - start) * 1000 for start, end in spans)
    latencies = {"median_ms": statistics.median(times), "p99_ms": times[len(times) * 99 // 100]}
    return {"count": len(spans), "rate": len(in_time) / max(in_time)} | latencies
