"""Turns a commit, or a step of a trim or a drop, into a transaction's statements."""

from typing import Any

import apsw

from plugdb import MAX_KEY_BYTES, Commit, count_within, pack
from plugdb.plugins.sqlite import logs, tables
from plugdb.plugins.sqlite.journal import Entry, Journal
from plugdb.plugins.sqlite.tables import HEAD_MARK, SMALL_BYTES, Rows, decode_heads
from plugdb.plugins.sqlite.transactions import THREAD_ROWS, Transaction

DROP_ROWS = 1000
DROP_BYTES = 2 * 2**20
AFTER_ALL_KEYS = b"\xff" * (MAX_KEY_BYTES + 1)


def checks_hold(checks: dict[bytes, int], rows: list[bytes]) -> bool:
    return [head.stamp if head else 0 for head in decode_heads(rows)] == list(checks.values())


def plan_commit(journal: Journal, space: str, commit: Commit, transaction: Transaction) -> bool:
    """False, with nothing planned, if a check fails."""
    checks, writes = commit.checks, commit.writes
    checked = journal.read(transaction.connection, space, list(checks))
    if newer := transaction.written(space):
        checked = list(map(newer.get, checks, checked))
    if not checks_hold(checks, checked):
        return False
    if writes:
        puts = dict(zip(writes, map(pack, writes.values()), strict=True))
        if deletes := [] if all(writes.values()) else [key for key, record in writes.items() if not record]:
            puts = {key: row for key, row in puts.items() if writes[key]}
            transaction.add(tables.delete("records", space, deletes), rows=len(deletes))
        if outdated := [key for key in _perhaps_large(commit, checked) if len(puts.get(key, b"")) <= SMALL_BYTES]:
            transaction.add(tables.delete("large", space, outdated), rows=len(outdated))
        if puts and max(map(len, puts.values())) > SMALL_BYTES:
            _set_large_apart(space, commit, puts, transaction)
        transaction.append(Entry(space, puts, deletes))
    if commit.log is not None:
        transaction.add(logs.append(space, commit.log), size=len(commit.log))
    return True


def _perhaps_large(commit: Commit, checked: list[bytes]) -> list[bytes]:
    """The written keys that held a large record, or that were not checked."""
    checks, writes = commit.checks, commit.writes
    keys = [] if writes.keys() <= checks.keys() else [key for key in writes if key not in checks]
    if tables.has_head(checked):
        keys += [key for key, row in zip(checks, checked, strict=True) if row[0] == HEAD_MARK and key in writes]
    return keys


def _set_large_apart(space: str, commit: Commit, puts: Rows, transaction: Transaction) -> None:
    large = [(key, row) for key, row in puts.items() if len(row) > SMALL_BYTES]
    transaction.add(*tables.upserts("large", space, large), rows=len(large), size=sum(len(row) for _, row in large))
    for key, _ in large:
        if record := commit.writes[key]:
            puts[key] = pack((record.stamp, record.expires))


def plan_trim(space: str, through: int, transaction: Transaction) -> bool:
    """Whether this step is the last."""
    oldest = _first(transaction.connection, "position", "log", "entry", space)
    step = min(through, oldest[-1]) if oldest else through
    transaction.add(*logs.trim(space, step), rows=THREAD_ROWS)
    return step == through


def plan_drop(journal: Journal, space: str, transaction: Transaction) -> bool:
    """Whether nothing is left."""
    connection = transaction.connection
    keys = (
        _first(connection, "key", "large", "record", space)
        or journal.scan(connection, space, b"", AFTER_ALL_KEYS, False, DROP_ROWS)[0]
    )
    if keys:
        plan_commit(journal, space, Commit({}, dict.fromkeys(keys)), transaction)
    elif positions := _first(connection, "position", "log", "entry", space):
        transaction.add(*logs.trim(space, positions[-1]), rows=DROP_ROWS)
    else:
        transaction.add(("DELETE FROM trims WHERE space = ?", (space,)))
        return True
    return False


def _first(connection: apsw.Connection, name: str, table: str, content: str, space: str) -> list[Any]:
    """The names of as many of a table's rows as one step may delete."""
    sql = f"SELECT {name}, length({content}) FROM {table} WHERE space = ? ORDER BY {name} LIMIT {DROP_ROWS}"
    rows: list[Any] = connection.execute(sql, (space,)).fetchall()
    return [each for each, _ in rows[: count_within([size for _, size in rows], DROP_BYTES)]]
