"""`python planted.py BUG serve …` is `ads serve` with one bug in it, for the rig to catch."""

import itertools
import sys
from contextlib import suppress

from ads.admin.installation import rewind
from ads.admin.transfer import backup, move
from ads.catalog import catalog
from ads.catalog.catalog import Catalog
from ads.cli import app
from ads.model.errors import Refusal
from ads.operations import candidates, take
from ads.query.indexer import Indexer
from ads.storage import batches, layout, workspace
from ads.storage.participants import Participant
from ads.storage.two_phase import TwoPhaseCommit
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
    workspace.Workspace.checks = lambda _: {}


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
    encode, count = workspace.encode_entry, itertools.count(1)
    workspace.encode_entry = lambda *content: encode(*content) if next(count) % 10 else None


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


def owners_are_unreliable(abandons_one_in=4):
    """This alone is a fault that ADS survives. It brings about in every run what kills and pauses do only by luck.

    Some owners of a commit across dataspaces are taken for dead just before they decide. Others do nothing more once
    they have decided.
    """
    decide, count = TwoPhaseCommit._decide, itertools.count(1)

    async def decide_unreliably(self, primary, followers, now):
        if (turn := next(count)) % 8 == 1:
            for each in [each for each in self._stored if each is not primary.participant]:
                with suppress(Refusal):
                    await each._try_to_settle(self.id, may_abort=True)
        await decide(self, primary, followers, now)
        # With no followers there is no decision, and waiters would sit out 3 s.
        if followers and turn % abandons_one_in == 0:
            self._commits = None

    TwoPhaseCommit._decide = decide_unreliably


async def _do_nothing(*_):
    return []


def settler_aborts_without_changing_the_fence():
    write = Participant._write_checked

    def write_all_but_the_fence(self, key, *rest):
        return write(self, layout.SYNCED if key == layout.FENCE else key, *rest)

    owners_are_unreliable()
    Participant._write_checked = write_all_but_the_fence


def settler_ignores_the_decision():
    async def verdict(*_, **__):
        return False

    owners_are_unreliable()
    Participant.verdict = verdict


def settler_commits_without_a_decision():
    async def verdict(*_, **__):
        return True

    decide, count = TwoPhaseCommit._decide, itertools.count(1)

    async def decide_or_lose(self, *arguments):
        if next(count) % 4 == 0:
            self._stored.clear()  # The intents stay, as they do when the owner dies.
            raise Conflict
        await decide(self, *arguments)

    TwoPhaseCommit._decide, Participant.verdict = decide_or_lose, verdict


def readers_ignore_locks():
    check = batches.Batch._check_locks

    def check_for_writers(self, *arguments):
        if not all(each.only_reads for each in self._queued):
            check(self, *arguments)

    owners_are_unreliable()
    batches.Batch._check_locks = check_for_writers


def move_does_not_wait_for_intents():
    owners_are_unreliable(abandons_one_in=1)  # Moves are few, so nearly each must meet an intent.
    move.Attempt._settle_transactions = _do_nothing


def backup_does_not_wait_for_intents():
    owners_are_unreliable()
    Participant.drain = backup.missing_parts = _do_nothing


def leader_does_not_sweep():
    Participant.sweep = _do_nothing


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    app(prog_name="ads")
