"""The spaces' logs."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import apsw
import msgspec

from plugdb import LogPage
from plugdb.plugins.sqlite.tables import Statement

TRIMMED = "coalesce((SELECT through FROM trims WHERE space = ?1), 0)"
HEAD = f"coalesce((SELECT max(position) FROM log WHERE space = ?1), {TRIMMED})"


def append(space: str, entry: bytes) -> Statement:
    return f"INSERT INTO log VALUES (?1, {HEAD} + 1, ?2)", (space, entry)


def read(connection: apsw.Connection, space: str, after: int, limit: int, budget: int) -> LogPage:
    # One statement, so that the marks and the entries are of one moment.
    sql = f"""SELECT {HEAD}, {TRIMMED} UNION ALL SELECT * FROM (
        SELECT position, entry FROM log WHERE space = ?1 AND position > ?2 ORDER BY position LIMIT ?3)"""
    rows: Any
    with closing(connection.execute(sql, (space, after, limit))) as rows:
        head, trimmed = next(rows)
        entries = []
        for position, entry in rows:
            entries.append((position, entry))
            if (budget := budget - len(entry)) <= 0:
                break
        return LogPage(entries, head, trimmed)


def heads(connection: apsw.Connection, spaces: Sequence[str]) -> list[int]:
    sql = f"SELECT json_group_array({HEAD.replace('?1', 'wanted.value')}) FROM carray(?) AS wanted"
    return msgspec.json.decode(connection.execute(sql, (apsw.carray(tuple(spaces)),)).get, type=list[int])


def trim(space: str, through: int) -> list[Statement]:
    mark = "INSERT INTO trims VALUES (?1, ?2) ON CONFLICT DO UPDATE SET through = max(through, ?2)"
    return [(sql, (space, through)) for sql in ("DELETE FROM log WHERE space = ? AND position <= ?", mark)]
