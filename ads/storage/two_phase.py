"""Commits one batch to several dataspaces, with no coordinator but the process that runs it.

    an intent with its locks in each dataspace but one, *the commit in that one, the primary, with the decision*,
    each intent applied

The marked step decides, and is when the batch takes effect: from then on no request gets past one of its locks
without the intent being applied first. If the process dies, whoever meets a lock settles it (`participants.py`).
"""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar, cast

from ads.model.errors import Error, Refusal
from ads.model.limits import KIB
from ads.storage import intents, layout
from ads.storage.intents import Intent, decision_key, intent_key
from ads.storage.layout import LoggedRecord, StoredChangeSet
from ads.storage.participants import Participant
from ads.storage.transactions import Records
from ads.storage.workspace import Workspace
from ads.storage.writer import fresh_stamp, stamp_of
from plugdb import MAX_COMMIT_BYTES, MAX_WRITES, Conflict, Record, pack

T = TypeVar("T")

MARGIN_BYTES = 32 * KIB
MARGIN_WRITES = 200
SPENT_AT_ONCE = 100


class TooLarge(Exception):
    """With its locks, a dataspace's share does not fit in a commit."""


class TwoPhaseCommit:
    """Makes one attempt. `finish` must follow, however the attempt ends."""

    def __init__(self, participants: Sequence[Participant]) -> None:
        self.id = intents.new_intent_id()
        self._participants, self._began = participants, time.monotonic()
        self._stored: dict[Participant, tuple[Intent, int]] = {}
        """Holds each intent that is known to be stored, with the epoch that it was stored under."""
        self._primary: Participant | None = None

        self._commits: bool | None = False
        """This is None while the decision may or may not have been stored."""
        participants[0].peers.own_commits[self.id] = asyncio.Event()

    async def reserve(self, lost: Sequence[Workspace]) -> None:
        """Locks what an attempt that was lost had read, so that a flood of single writes cannot defeat the next."""

        async def reserve_one(workspace: Workspace) -> None:
            intent = Intent(workspace.lockable_keys() + [layout.USAGE] * bool(workspace.stored.get(layout.USAGE)))
            checks = {layout.LOCKS + key: 0 for key in intent.locked} | {layout.EPOCH: workspace.stored_epoch}
            with suppress(Conflict):  # The attempt will meet the other's lock, and wait for it.
                await self._store(workspace, intent, checks, {})

        await _all(reserve_one(each) for each in lost if each.stored_epoch)

    async def commit(self, workspaces: Sequence[Workspace], now: int) -> None:
        """Returns once the decision is stored. Raises Conflict if anything that was read has changed."""
        if not (writing := [each for each in workspaces if each.has_writes]):
            # All reads came before all checks, so every record was as read at the moment between them.
            await _all(each.commit(now) for each in workspaces)
            return
        # The largest share is written only once if it is the primary's. A backup looks for the decision in its log.
        primary = max(writing, key=lambda each: (bool(each.change_sets), each.weight))
        for each in (each for each in workspaces if each is not primary):
            lock_bytes, lock_count = _lock_bytes(keys := each.lockable_keys()), len(keys)
            if each.weight + lock_bytes + MARGIN_BYTES > MAX_COMMIT_BYTES:
                raise TooLarge
            if len(each.writes) + lock_count + MARGIN_WRITES > MAX_WRITES:
                raise TooLarge
        self._primary = primary.participant
        await _all(self._prepare(each) for each in workspaces if each is not primary)
        await self._decide(primary, [each.participant for each in writing if each is not primary], now)

    async def _prepare(self, workspace: Workspace) -> None:
        assert self._primary
        checks, writes = workspace.checks(), dict(workspace.writes)
        at_once: Records = {}
        if reserved := self._stored.get(workspace.participant):
            checks[intent_key(self.id)] = intents.RESERVED
            at_once = reserved[0].release(self.id)
        intent = Intent(workspace.lockable_keys(), self._primary.address, workspace.change_sets)
        for each in intent.change_sets:
            assert each.part
            each.part.is_late = True
        at_once |= {layout.EPOCH: epoch} if (epoch := writes.pop(layout.EPOCH, None)) else {}
        if usage := writes.pop(layout.USAGE, None):
            intent.usage_growth = usage.value - (before.value if (before := workspace.stored[layout.USAGE]) else 0)
            at_once |= {layout.USAGE: usage} if intent.usage_growth > 0 else {}
        intent.hold(writes)
        await self._store(workspace, intent, checks, at_once)

    async def _store(self, workspace: Workspace, intent: Intent, checks: dict[bytes, int], at_once: Records) -> None:
        participant, key, written = (
            workspace.participant,
            intent_key(self.id),
            workspace.writes if intent.primary else {},
        )
        room = MAX_COMMIT_BYTES - MARGIN_BYTES - _lock_bytes(intent.locked)
        if len(value := layout.pack_within(intent, intent.change_sets, room)) > room:
            raise TooLarge
        writes: Records = {
            **at_once,
            **{layout.LOCKS + each: intents.lock(self.id, writes=each in written) for each in intent.locked},
            key: Record(intents.PREPARED if intent.primary else intents.RESERVED, 0, value),
            layout.PREPARED: Record(fresh_stamp()),
        }
        # The entry tells the instance's leader to look for the intent, in case this process dies.
        entry = pack(layout.LogEntry(layout.now_ms(), [StoredChangeSet("", [(layout.PREPARE, key, LoggedRecord(1))])]))
        participant.may_have_locks = True
        try:
            await participant.writer.commit(checks, writes, entry, adds_data=layout.adds_data(written))
        except Refusal as refusal:
            if refusal.error is not Error.OutcomeUnknown:
                raise
            raise participant.instance.unavailable() from refusal  # Without a decision, the intent comes to nothing.
        self._stored[participant] = intent, stamp_of(at_once.get(layout.EPOCH)) or workspace.stored_epoch

    async def _decide(self, workspace: Workspace, followers: list[Participant], now: int) -> None:
        primary = workspace.participant
        spent, primary.spent_decisions = primary.spent_decisions[:SPENT_AT_ONCE], []
        workspace.writes |= dict.fromkeys(spent)
        if followers:
            workspace.writes[decision_key(self.id)] = Record(1, 0, pack([each.address for each in followers]))
        self._commits = None
        try:
            await workspace.commit(now)
        except (Conflict, Refusal) as error:
            is_in_doubt = isinstance(error, Refusal) and error.error is Error.OutcomeUnknown
            self._commits = None if is_in_doubt else False
            raise
        self._commits = True

    async def finish(self) -> None:
        """Applies or discards the intents, as far as the instances answer. Those who meet the rest settle them."""
        try:
            if (commits := self._commits) is not None:
                with suppress(Refusal):
                    are_own = await _all(
                        participant.resolve(self.id, intent, commits=commits, epoch=epoch)
                        for participant, (intent, epoch) in self._stored.items()
                    )
                    # Another's commit may not be replicated yet, so its decision is left for the leader's sweep.
                    if commits and self._primary and all(are_own):
                        self._primary.spent_decisions.append(decision_key(self.id))
        finally:
            for each in self._participants:
                each.commit_seconds = time.monotonic() - self._began
            self._participants[0].peers.own_commits.pop(self.id).set()


def _lock_bytes(keys: list[bytes]) -> int:
    return 2 * sum(map(len, keys)) + 8 * len(keys)


async def _all(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Lets every call end before it raises, so that all stored intents are known. A Conflict is raised last of all."""
    if len(waiting := list(calls)) == 1:
        return [await waiting[0]]
    results = await asyncio.gather(*waiting, return_exceptions=True)
    if errors := [each for each in results if isinstance(each, BaseException)]:
        raise min(errors, key=lambda error: isinstance(error, Conflict))
    return cast(list[T], results)
