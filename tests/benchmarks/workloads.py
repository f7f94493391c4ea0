"""The same work for every system: which keys each request touches."""

import random
from dataclasses import dataclass

KEYS = [f"key/{n // 1000:02}/{n % 1000:03}" for n in range(20_000)]
VALUE = "0123456789" * 10


@dataclass(frozen=True)
class Workload:
    operation: str
    items: int

    @property
    def name(self):
        return f"{self.operation} {self.items}"

    def requests(self):
        """Lists of random keys; for a range, the one prefix that holds 1,000."""
        if self.operation == "range":
            return [[key[:-3]] for key in KEYS[::1000]]
        chance = random.Random(1)
        return [chance.sample(KEYS, self.items) for _ in range(max(200, 5000 // self.items))]


WORKLOADS = [
    Workload("get", 1),
    Workload("put", 1),
    Workload("get", 100),
    Workload("put", 100),
    Workload("range", 1000),
]
