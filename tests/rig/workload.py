"""Makes up one dataspace's requests, so that whatever is read later can be traced to the write that made it."""

import itertools

from tests.rig.dataspaces import COLORS
from tests.rig.history import DOCUMENTS, ROWS, Call, Step

REGISTERS = 5
REQUESTS_PER_GENERATION = 400
"""Then the registers are left for new ones, so that old writes in doubt do not excuse new anomalies."""
COUNTER_DIGITS = 18


class Workload:
    def __init__(self, space):
        self.space = space
        self.is_indexed = space in (ROWS, DOCUMENTS)
        """Then it is queried. Otherwise it has counters, which only entries can be."""
        self._numbers, self._values, self._increments = itertools.count(1), itertools.count(1), itertools.count()
        self._generation = 0
        self._versions = {}

    def call(self, *steps, **options):
        number = next(self._numbers)
        self._generation = number // REQUESTS_PER_GENERATION
        return Call(number, self.space, list(steps), **options)

    def learn(self, call):
        for step, result in zip(call.steps, call.results, strict=False):
            if result.version:
                self._versions[step.key] = result.version

    def registers(self):
        return [f"register/{self._generation}/{n}" for n in range(REGISTERS)]

    def write(self, operation, key, version=None):
        return Step(operation, key, f"{self.space}-{next(self._values)}", version)

    def add(self, prefix, **options):
        """Of a key that nothing else has."""
        number = next(self._values)
        return Step("add", f"{prefix}{number}", f"{self.space}-{number}", **options)

    def new_receipt(self):
        return self.call(self.add("receipt/"))

    def draw(self, chance):
        keys, kind = chance.sample(self.registers(), 3), chance.random()
        idempotent = chance.random() < 0.25
        if kind < 0.2:
            return self.call(Step("get", keys[0]))
        if kind < 0.25:
            return self._range()
        if kind < 0.35:
            return self.call(*(Step("get", key) for key in keys), atomic=True)
        if kind < 0.6:
            return self.call(self._change(chance, keys[0]), idempotent=idempotent)
        if kind < 0.75 and self.is_indexed:
            return self._range(color=chance.choice(COLORS))
        if kind < 0.75:
            return self.call(self._increment(), idempotent=idempotent)
        # Reading one key and writing another is what write skew needs.
        read = Step("get", keys[0], version=self._versions.get(keys[0]) if chance.random() < 0.3 else None)
        receipt = self.add("receipt/")
        last = self._change(chance, keys[2]) if self.is_indexed or chance.random() < 0.5 else self._increment()
        return self.call(receipt, read, self.write("put", keys[1]), last, atomic=True, idempotent=idempotent)

    def _range(self, color=None):
        steps = (Step("get", key) for key in self.registers())
        return self.call(*steps, prefix=f"register/{self._generation}/", color=color)

    def _change(self, chance, key):
        kind, version = chance.random(), self._versions.get(key)
        if version and kind < 0.15:
            # A delete has no value to tell it by, so it names the version that it removes.
            return Step("delete", key, version=version)
        if version and kind < 0.5:
            return self.write(chance.choice(("put", "set")), key, version)
        return self.write(chance.choice(("put", "put", "set", "add")), key)

    def _increment(self):
        counter, digit = divmod(next(self._increments), COUNTER_DIGITS)
        return Step("put", f"counter/{counter}", by=10**digit)
