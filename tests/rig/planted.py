"""`python planted.py BUG serve …` is `ads serve` with one bug in it, for the rig to catch."""

import itertools
import sys

from ads.admin.installation import rewind
from ads.catalog import catalog
from ads.catalog.catalog import Catalog
from ads.cli import app
from ads.operations import candidates, take
from ads.query.indexer import Indexer
from ads.storage import layout, transactions
from ads.storage.writer import Writer
from plugdb import Conflict, OutcomeUnknown
from plugdb.plugins.redis.primary import Primary
from plugdb.plugins.sqlite import SQLiteBackend


def _lose_some_replies():
    """This alone is a fault that ADS survives. No proxy can stand in front of SQLite."""
    commit, count = SQLiteBackend.commit, itertools.count(1)

    async def commit_unheard(self, space, content):
        await commit(self, space, content)
        if space != "catalog" and content.log and next(count) % 5 == 0:
            raise OutcomeUnknown("the reply was lost")

    SQLiteBackend.commit = commit_unheard


def commit_ignores_its_checks():
    commit = transactions.Batch.commit

    async def commit_blindly(self):
        self.stored = {}
        await commit(self)

    transactions.Batch.commit = commit_blindly


def lost_reply_is_called_unavailable():
    async def settle(self, *_):
        raise self.instance.unavailable()

    _lose_some_replies()
    Writer._settle = settle


def commit_is_repeated_after_a_lost_reply():
    async def settle(*_):
        raise Conflict

    _lose_some_replies()
    Writer._settle = settle


def log_entry_is_left_out():
    encode, count = transactions.encode_entry, itertools.count(1)
    transactions.encode_entry = lambda *content: encode(*content) if next(count) % 10 else None


def rights_are_cached_too_long():
    """Admin calls still wait as long as before."""
    catalog.LEASE_SECONDS *= 100
    catalog.CLOCK_DRIFT /= 100
    # Background work would otherwise keep the copy fresh.
    catch_up = Catalog.catch_up
    Catalog.catch_up = lambda self, home, max_age: catch_up(self, home, 5 * max_age)


def index_misses_a_change():
    """Only an item's first write reaches the index."""
    update = Indexer.update

    def update_once(self, transaction, key, new):
        if not new or not transaction.get(layout.FOOTPRINTS + key):
            update(self, transaction, key, new)

    Indexer.update = update_once


def take_ignores_leases():
    free_at = candidates.free_at
    candidates.free_at = take.free_at = lambda *arguments: free_at(*arguments) and 0


def rewind_goes_unnoticed():
    async def is_lost(*_):
        return False

    rewind.is_lost = is_lost


def replica_is_not_awaited():
    Primary._wanted = 0


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    app(prog_name="ads")
