"""Makes up the requests of a run of transfers.

Two things always hold. The accounts of all banks add up to TOTAL. And each bank's keys add up to nothing, because it
books the opposite of whatever enters or leaves it on a clearing key.
"""

import itertools

from tests.rig.history import BANKS, Call, Step

ACCOUNTS = [f"account/{n}" for n in range(4)]
CLEARING = [f"clearing/{n}" for n in range(4)]
"""There are several, so that not all transfers of a bank conflict."""
OPENING_BALANCE = 100
TOTAL = OPENING_BALANCE * len(ACCOUNTS) * len(BANKS)
LARGEST_AMOUNT = 60


class Transfers:
    def __init__(self):
        self._numbers = itertools.count(1)
        self._last_seen = {}

    def call(self, *steps, **options):
        """An atomic call is sent as an ADS-transaction."""
        return Call(next(self._numbers), steps[0].bank, list(steps), **options)

    def learn(self, call):
        for step, result in zip(call.steps, call.results, strict=False):
            if result.version and result.value:
                self._last_seen[step.bank, step.key] = result

    def opening(self, bank):
        """Each bank opens by itself, so that even a bug in transactions across dataspaces finds every key there."""
        balances = dict.fromkeys(ACCOUNTS, OPENING_BALANCE) | dict.fromkeys(CLEARING, -OPENING_BALANCE)
        steps = (Step("add", key, str(balance), bank=bank) for key, balance in balances.items())
        return self.call(*steps, atomic=True, idempotent=True)

    def read_all(self, keys=(*ACCOUNTS, *CLEARING)):
        return self.call(*(Step("get", key, bank=bank) for bank in BANKS for key in keys), atomic=True)

    def touch(self, bank, key=ACCOUNTS[0]):
        """This write takes a version, and leaves the balance as it is."""
        return self.call(Step("set", key, by=0, bank=bank))

    def draw(self, chance):
        bank, key, kind = chance.choice(BANKS), chance.choice(ACCOUNTS), chance.random()
        if kind < 0.5:
            return self.call(*self._transfer(chance), atomic=True, idempotent=chance.random() < 0.3)
        if kind < 0.62:
            return self.read_all(ACCOUNTS)
        if kind < 0.75:
            return self.call(Step("get", key, bank=bank))
        if kind < 0.8 and (seen := self._last_seen.get((bank, key))):
            return self.call(Step("put", key, seen.value, seen.version, bank=bank))
        if kind < 0.87:
            return self.touch(bank, key)
        if kind < 0.93:
            return self.call(Step("get", "", bank=chance.choice(BANKS[1:])), prefix="", is_sum=True)
        return self.call(*(Step("get", key, bank=bank) for key in (*ACCOUNTS, *CLEARING)), prefix="")

    def _transfer(self, chance):
        """One account pays one or two in other banks, or one in its own."""
        source, *others = chance.sample(BANKS, len(BANKS))
        targets = chance.choice(([source], others, others, *[others[:1]] * 5))
        payer, *payees = chance.sample(ACCOUNTS, 1 + len(targets))
        amounts = [chance.randint(1, LARGEST_AMOUNT) for _ in targets]
        version = self._version_seen(source, payer) if chance.random() < 0.15 else None
        steps = [Step("set", payer, version=version, by=-sum(amounts), min=0, bank=source)]
        steps += [Step("set", key, by=by, bank=bank) for bank, key, by in zip(targets, payees, amounts, strict=True)]
        if source not in targets:
            steps += [Step("set", chance.choice(CLEARING), by=-step.by, bank=step.bank) for step in steps]
        if chance.random() < 0.3:
            # Reading an account that it does not write is what write skew needs.
            bank, key = chance.choice(BANKS), chance.choice([key for key in ACCOUNTS if key not in (payer, *payees)])
            version = self._version_seen(bank, key) if chance.random() < 0.5 else None
            steps.append(Step("get", key, version=version, bank=bank))
        order = chance.sample(BANKS, len(BANKS))
        return sorted(steps, key=lambda step: order.index(step.bank))

    def _version_seen(self, bank, key):
        return seen.version if (seen := self._last_seen.get((bank, key))) else None
