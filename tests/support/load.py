"""Clients that keep a dataspace busy from threads, and know what it must hold."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.wire import entry, tag


@contextmanager
def meanwhile(*turns):
    """Repeats each function in a thread of its own. Leaving raises what any of them raised."""
    done = threading.Event()

    def repeat(turn):
        for n in itertools.count():
            turn(n)
            if done.is_set():
                return

    with ThreadPoolExecutor(len(turns)) as pool:
        running = [pool.submit(repeat, turn) for turn in turns]
        try:
            yield
        finally:
            done.set()
        for each in running:
            each.result()


class Scribbler:
    """Puts, deletes and reads keys of its own, and checks each reply against what went before."""

    def __init__(self, space, prefix):
        self.space, self.prefix, self.chance = space, prefix, random.Random(prefix)
        self.values, self.versions = {}, {}

    def __call__(self, n):
        key = f"{self.prefix}{self.chance.randrange(30)}"
        assert self.space.get(key).get("value") == self.values.get(key)
        if key in self.values and self.chance.random() < 0.3:
            self.space.do("delete", entry(key, version=self.versions[key])).ok()
            del self.values[key]
            return
        reply = self.space.request(tag("put", entry(key, f"v{n}")), idempotency_key=f"{key}/{n}" if n % 2 else None)
        assert int(reply.ok().item.get("version")) > self.versions.get(key, 0)
        self.values[key], self.versions[key] = f"v{n}", int(reply.item.get("version"))
