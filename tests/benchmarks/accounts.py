"""Transfers between two sides of accounts, and the audit that follows every run of them."""

import asyncio
import random
import re
from dataclasses import replace
from functools import cached_property

import uvloop

from tests.benchmarks.callers import keep_calling, summary
from tests.benchmarks.queries import fill
from tests.benchmarks.targets import load_by
from tests.benchmarks.wrk import measure
from tests.support.processes import eventually
from tests.support.wire import row, schema, tag, unique

ACCOUNTS = {"spread": 10_000, "hot": 4}
"""How many there are on each side."""

FORTH, BACK = 1, 10**8
"""The amount of a transfer in each direction. They differ so much that the net flow tells how many went each way."""

OPENING_BALANCE = 10**17
"""No run can use this up."""

PAUSES_MS = (0, 16, 128, 1024)
"""The limits to try for the random pause after a conflict, whose bound starts at 2 ms and doubles with each retry."""

VERSION, BALANCE = re.compile(rb'<row [^>]*version="(\d+)"'), re.compile(rb">(\d+)</col>")


def audited(totals, run, unanswered=0):
    """Runs transfers, and compares their count with the sides' totals. Some may be applied but left unanswered."""
    before, result, after = totals(), run(), totals()
    if sum(after) != sum(before):
        raise SystemExit(f"The run is void: the total changed by {sum(after) - sum(before)}.")
    minus_back, forth = divmod(after[1] - before[1], BACK)
    applied = forth // FORTH - minus_back
    if not 0 < result["count"] <= applied <= result["count"] + unanswered:
        raise SystemExit(f"The run is void: {result['count']} transfers were counted, and {applied} applied.")
    return result


class Bank:
    """Each side is a table in a dataspace on its instance. Given one instance, both are in one dataspace."""

    def __init__(self, target, accounts, instances, folder, options):
        self.accounts, self.folder, self.options = accounts, folder, options
        self.client, self.is_split, self.chance = target.client, len(instances) > 1, random.Random(1)
        tables = schema(t0="balance:integer", t1="balance:integer")
        spaces = [target.create(unique(), tables, data_type="column", instance_id=each) for each in instances]
        self.sides = [replace(spaces[0], table="t0"), replace(spaces[-1], table="t1")]
        for side in self.sides:
            fill(side, accounts, lambda n: row(n, {"balance": OPENING_BALANCE}))

    def totals(self):
        def read():
            replies = (side.do("query", tag("sum", field="balance")).ok() for side in self.sides)
            return [int(reply.root.findtext(".//sum")) for reply in replies]

        # The transfers that wrk left unanswered may still be under way.
        return eventually(lambda: (found := read()) == read() and found)

    def pick(self):
        """A random transfer, as the side, account and change of its debit and of its credit."""
        source, target, amount = self.chance.choice([(*self.sides, FORTH), (*self.sides[::-1], BACK)])
        return [(side, self.chance.randrange(self.accounts), by) for side, by in ((source, -amount), (target, amount))]

    def body(self, rows):
        """A request that sets a row on each side, or neither."""
        parts = [(side.name, f'<set table="{side.table}">{each}</set>') for side, each in rows]
        if not self.is_split:
            return tag("ADS-request", *(content for _, content in parts), dataspace=self.sides[0].name, atomic=True)
        content = "".join(f'<ADS-request dataspace="{name}">{content}</ADS-request>' for name, content in parts)
        return f"<ADS-transaction>{content}</ADS-transaction>"

    @cached_property
    def load(self):
        def counter(account, by):
            return tag("row", tag("col", cn="balance", by=by, min=0 if by < 0 else None), key=account)

        bodies = [self.body((side, counter(*change)) for side, *change in self.pick()) for _ in range(50_000)]
        return load_by(self.client, bodies, "</col>")

    def by_counters(self):
        seconds, callers = self.options.seconds, self.options.connections
        return audited(self.totals, lambda: measure(self.load, self.folder, seconds, callers), unanswered=callers)

    def by_versions(self, pause_ms):
        """Each caller reads one balance and then the other, writes both at their versions, and retries a conflict."""

        async def changed(connection, side, account, by):
            get = f'<get table="{side.table}"><row key="{account}"/></get>'
            reply = await connection.post(f'<ADS-request dataspace="{side.name}">{get}</ADS-request>')
            version, balance = (int(pattern.search(reply)[1]) for pattern in (VERSION, BALANCE))
            assert balance + by >= 0
            return side, f'<row key="{account}" version="{version}"><col cn="balance" value="{balance + by}"/></row>'

        async def transfer(connection):
            changes, bound_ms = self.pick(), 1
            while not await connection.post(
                self.body([await changed(connection, *each) for each in changes]), tolerated="NewerVersion"
            ):
                bound_ms = min(2 * bound_ms, pause_ms)
                await asyncio.sleep(self.chance.uniform(0, bound_ms) / 1000)

        def run():
            calls = keep_calling(self.sides[0], transfer, self.options.connections, lambda now: now < seconds)
            return summary(uvloop.run(calls), seconds)

        seconds = self.options.seconds
        return audited(self.totals, run)
