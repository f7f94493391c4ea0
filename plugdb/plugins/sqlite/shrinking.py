"""Gives the file's free pages back to the file system.

It works on a connection and a thread of its own, in transactions of a few milliseconds between which others write.
That needs `auto_vacuum = incremental`, which a file without it gets by being rewritten once. The rewrite is a single
transaction, so it is safe from a crash and from other processes, but it keeps all writers waiting.
"""

import asyncio
import logging
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import apsw

log = logging.getLogger(__name__)

CHECK_EVERY_SECONDS = 1
BUSY_COMMITS = 20
"""A file that took more commits than this since the last check is busy."""

BUSY_SLACK_BYTES = 32 * 2**20
"""A busy file may keep this much free, because its journal and its logs will soon use the pages again."""
QUIET_SLACK_BYTES = 2**18

STEP_SECONDS = 0.01
FEWEST_PAGES, MOST_PAGES = 32, 1024
CHECKPOINT_PAGES = 1024
"""A checkpoint is what truncates the file, and truncating much at once would hold up the disk."""
LOCK_POLL_SECONDS, LOCK_POLLS = 0.001, 200

QUICK_REWRITE_BYTES = 2 * 2**20
"""A file that holds no more than this is rewritten quickly enough to do it while serving."""
REWRITE_ROOM = 2.2
"""A rewrite makes a temporary copy of the data, and another in the write-ahead log."""


def _free_bytes(connection: apsw.Connection) -> int:
    return int(connection.pragma("freelist_count") * connection.pragma("page_size"))


def _used_bytes(connection: apsw.Connection) -> int:
    return int(connection.pragma("page_count") * connection.pragma("page_size")) - _free_bytes(connection)


def _can_shrink(connection: apsw.Connection) -> bool:
    return bool(connection.pragma("auto_vacuum"))


def _has_room_to_rewrite(connection: apsw.Connection) -> bool:
    return shutil.disk_usage(Path(connection.filename).parent).free > REWRITE_ROOM * _used_bytes(connection)


def _rewrite(connection: apsw.Connection) -> None:
    try:
        connection.execute("PRAGMA auto_vacuum = incremental; VACUUM")
    finally:
        _empty_wal(connection)


def _empty_wal(connection: apsw.Connection) -> None:
    # The first checkpoint does the work while others go on writing. The second locks them out, so it must not wait.
    connection.set_busy_timeout(0)
    with suppress(apsw.BusyError):
        connection.wal_checkpoint()
        connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)


def make_shrinkable(connection: apsw.Connection) -> None:
    """Rewrite a file that lacks auto_vacuum, if that can be done now. The file is fit for use either way."""
    if _can_shrink(connection):
        return
    try:
        # Workers start together. Those that wait here for the first one's rewrite find nothing left to do.
        connection.execute("BEGIN IMMEDIATE; COMMIT")
        if _can_shrink(connection):
            return
        if _has_room_to_rewrite(connection):
            log.warning("rewriting %s once, so that it can shrink; writes wait meanwhile", connection.filename)
            _rewrite(connection)
            return
        obstacle = f"that needs {REWRITE_ROOM * _used_bytes(connection) / 2**20:.0f} MiB free on its disk"
    except (apsw.BusyError, apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.ReadOnlyError) as error:
        obstacle = f"that failed: {error}"
    log.warning("%s cannot shrink until it is rewritten at a later start; %s", connection.filename, obstacle)


class Shrinker:
    def __init__(self, connection: apsw.Connection, count_commits: Callable[[], int]) -> None:
        self._connection = connection
        self._count_commits = count_commits
        self._thread = ThreadPoolExecutor(1, "sqlite-shrink")
        self._stopping = threading.Event()
        connection.pragma("synchronous", "normal")  # A step that a power loss undoes is simply repeated.
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        self._stopping.set()
        self._task.cancel()
        await asyncio.wait([self._task])
        await asyncio.to_thread(self._thread.shutdown)

    def _wait_for_lock(self, polls: int) -> bool:
        return polls < LOCK_POLLS and not self._stopping.wait(LOCK_POLL_SECONDS)

    async def _run(self) -> None:
        while True:
            commits = self._count_commits()
            await asyncio.sleep(CHECK_EVERY_SECONDS)
            is_busy = self._count_commits() - commits > BUSY_COMMITS
            with suppress(apsw.Error, OSError):  # The pages stay free, so a later check finds them again.
                await asyncio.get_running_loop().run_in_executor(self._thread, self._shrink, is_busy)

    def _shrink(self, is_busy: bool) -> None:
        connection = self._connection
        connection.set_busy_handler(self._wait_for_lock)
        slack = BUSY_SLACK_BYTES if is_busy else QUIET_SLACK_BYTES
        if _free_bytes(connection) <= slack:
            # A reader may have kept the last checkpoint from truncating the file.
            if Path(connection.filename).stat().st_size > _used_bytes(connection) + slack:
                _empty_wal(connection)
        elif _can_shrink(connection):
            self._release_free_pages()
        elif _used_bytes(connection) <= QUICK_REWRITE_BYTES and _has_room_to_rewrite(connection):
            _rewrite(connection)

    def _release_free_pages(self) -> None:
        connection, pages, untruncated = self._connection, FEWEST_PAGES, 0
        while _free_bytes(connection) > QUIET_SLACK_BYTES:
            connection.execute("BEGIN IMMEDIATE")
            began = time.perf_counter()
            try:
                connection.execute(f"PRAGMA incremental_vacuum({pages}); COMMIT").fetchall()
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
            seconds, length = time.perf_counter() - began, connection.pragma("page_count")
            if (untruncated := untruncated + pages) >= CHECKPOINT_PAGES:
                untruncated = 0
                with suppress(apsw.BusyError):
                    connection.wal_checkpoint()
            pages = min(MOST_PAGES, 2 * pages) if seconds < STEP_SECONDS else max(FEWEST_PAGES, pages // 2)
            # If another process is shrinking the file too, leave it to that one, or writers would find no gaps.
            if self._stopping.wait(seconds) or connection.pragma("page_count") < length:
                return
        _empty_wal(connection)
