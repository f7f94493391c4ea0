"""The same work for every system: which keys each request reads or writes."""

import random
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

KEY_COUNT = 20_000
ZIPF_EXPONENT = 0.99
"""YCSB's."""


def key_at(n):
    return f"key/{n // 1000:03}/{n % 1000:03}"


KEYS = [key_at(n) for n in range(KEY_COUNT)]
VALUE = "0123456789" * 10


@dataclass(frozen=True)
class Data:
    """What is stored before a workload runs."""

    tag: str = "entry"
    keys: int = KEY_COUNT
    value_bytes: int = len(VALUE)

    @property
    def value(self):
        return VALUE * (self.value_bytes // len(VALUE))

    def batches(self, most):
        size = max(1, min(most, 10**6 // self.value_bytes))
        return ([*map(key_at, range(start, min(self.keys, start + size)))] for start in range(0, self.keys, size))


@dataclass(frozen=True)
class Workload:
    operation: str
    """get, put or range."""

    items: int = 1
    label: str = ""
    data: Data = Data()
    connections: int | None = None

    manner: str = ""
    """atomic or idempotent."""

    reads: float = 0
    """The share of gets among the puts. Such a mix picks its keys as YCSB does."""

    @property
    def name(self):
        return self.label if self.reads else f"{self.operation} {self.items}{self.label and ', ' + self.label}"

    def requests(self):
        """Operations with their random keys; for a range, the one prefix that holds them."""
        return _requests(self)


@cache
def _requests(workload):
    chance, keys = random.Random(1), range(workload.data.keys)
    if workload.operation == "range":
        starts, digits = keys[:: workload.items], {10: 1, 100: 2, 1000: 3}[workload.items]
        return [("range", [key_at(n)[:-digits]]) for n in chance.sample(starts, len(starts))]
    count = min(100_000, max(32, 30 * 10**6 // (workload.items * workload.data.value_bytes)))
    if not workload.reads:
        return [(workload.operation, [*map(key_at, chance.sample(keys, workload.items))]) for _ in range(count)]
    weights = list(accumulate(rank**-ZIPF_EXPONENT for rank in range(1, len(keys) + 1)))
    picked = chance.choices(chance.sample(keys, len(keys)), cum_weights=weights, k=count)
    return [("get" if chance.random() < workload.reads else "put", [key_at(n)]) for n in picked]


def _both(items, label, **values):
    return [Workload(operation, items, label, **values) for operation in ("get", "put")]


WORKLOADS = [*_both(1, ""), *_both(100, ""), Workload("range", 1000)]
"""Those that the project's goal is about."""

ONE_CONNECTION = _both(1, "1 connection", connections=1)
MIXES = [Workload("put", 1, "YCSB A, 50% reads", reads=0.5), Workload("put", 1, "YCSB B, 95% reads", reads=0.95)]
MILLION = Data(keys=1_000_000)

WIDE = [
    *MIXES,
    *_both(1, "512 connections", connections=512),
    *_both(1, "one hot key", data=Data(keys=1)),
    *_both(10, "atomic", manner="atomic"),
    Workload("put", 1, "idempotent", manner="idempotent"),
    *(each for items in (1, 100) for each in _both(items, "rows", data=Data("row"))),
    *(each for items in (1, 100) for each in _both(items, "documents", data=Data("document"))),
    *_both(1, "10 kB", data=Data(keys=5000, value_bytes=10**4)),
    *_both(1, "1 MB", data=Data(keys=50, value_bytes=10**6)),
    *(each for items in (1, 100) for each in _both(items, "a million keys", data=MILLION)),
    Workload("range", 1000, "a million keys", MILLION),
]
