"""The backend for PostgreSQL: its tables, and the statements that read and write them.

The namespace is a schema. Every call is one statement, so a stalled node holds no lock.
"""

from collections.abc import Sequence
from pathlib import Path

from plugdb import LONG_LOG_BYTES, Backend, Commit, Conflict, LogPage, Page, Record, Unavailable, pack, unpack
from plugdb.plugins.postgresql.database import Database
from plugdb.plugins.postgresql.sessions import PostgreSQLSettings, Session, not_durable

DROP_ROWS = 2000
DROP_BYTES = 64 * 2**20


LOG_TRIMMED = "coalesce((SELECT through FROM trims WHERE space = $1), 0)"
LOG_HEAD = f"coalesce((SELECT max(position) FROM log WHERE space = $1), {LOG_TRIMMED})"
# LIMIT keeps the planner to one index look-up for each key, whatever its statistics say.
JOIN_STORED = (
    "LEFT JOIN LATERAL (SELECT ctid, * FROM records WHERE space = $1 AND key = wanted.key LIMIT 1) AS held ON true"
)

# Keys are bytea, so that no collation has a say in their order. The lock makes log positions follow commit
# order, which a sequence would not.
TABLES = f"""
CREATE TABLE records (
    space text COLLATE "C", key bytea, stamp bigint NOT NULL, expires bigint NOT NULL, value bytea NOT NULL,
    PRIMARY KEY (space, key)) WITH (fillfactor = 70);
CREATE TABLE log (space text COLLATE "C", position bigint, entry bytea NOT NULL, PRIMARY KEY (space, position));
CREATE TABLE trims (space text COLLATE "C" PRIMARY KEY, through bigint NOT NULL);
CREATE TABLE layout (version integer NOT NULL);
ALTER TABLE records ALTER value SET STORAGE EXTERNAL;
ALTER TABLE log ALTER entry SET STORAGE EXTERNAL;
CREATE FUNCTION checked_commit(text, bytea[], bigint[], bytea[], bigint[], bigint[], bytea[], bytea[], bytea)
RETURNS boolean LANGUAGE plpgsql AS $body$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN SET LOCAL synchronous_commit = on; END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended(current_schema() || '/' || $1, 0));
    IF EXISTS (SELECT FROM unnest($2, $3) AS wanted (key, stamp) {JOIN_STORED}
               WHERE coalesce(held.stamp, 0) <> wanted.stamp) THEN
        RETURN false;
    END IF;
    INSERT INTO records SELECT $1, * FROM unnest($4, $5, $6, $7) ON CONFLICT (space, key)
        DO UPDATE SET stamp = excluded.stamp, expires = excluded.expires, value = excluded.value;
    IF cardinality($8) > 0 THEN
        DELETE FROM records WHERE ctid = ANY (ARRAY(SELECT held.ctid FROM unnest($8) AS wanted (key) {JOIN_STORED}));
    END IF;
    IF $9 IS NOT NULL THEN INSERT INTO log VALUES ($1, {LOG_HEAD} + 1, $9); END IF;
    RETURN true;
END $body$;
"""
COMMIT = "SELECT checked_commit($1, $2, $3, $4, $5, $6, $7, $8, $9)"
# The server's settings can be reloaded at any moment, so each commit looks at them. It gives no row if it refuses.
DURABLE_COMMIT = f"{COMMIT} WHERE current_setting('fsync')::boolean AND current_setting('full_page_writes')::boolean"


def within_budget(query: str, column: str, order: str, budget: str) -> str:
    """Wrap a query so that it gives its rows, in order, until the column's sizes have reached the budget."""
    spent = f"sum(octet_length({column})) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) - octet_length({column})"
    return (
        f"SELECT * FROM (SELECT *, {spent} AS spent FROM ({query}) AS q) AS q WHERE spent < {budget} ORDER BY {order}"
    )


WANTED = f"FROM unnest($2::bytea[]) WITH ORDINALITY AS wanted (key, n) {JOIN_STORED}"
READ_STAMPS = f"SELECT stamp, expires {WANTED} ORDER BY n"
READ = within_budget(f"SELECT stamp, expires, coalesce(value, '') AS value, n {WANTED}", "value", "n", "$3")
ENTRIES = "SELECT position, entry FROM log WHERE space = $1 AND position > $2 ORDER BY position LIMIT $3"
READ_LOG = f"""SELECT {LOG_HEAD}, {LOG_TRIMMED}, array_agg(position), array_agg(entry)
    FROM ({within_budget(ENTRIES, "entry", "position", "$4")}) AS q"""
LOG_HEADS = (
    f"SELECT {LOG_HEAD.replace('$1', 'name')} FROM unnest($1::text[]) WITH ORDINALITY AS wanted (name, n) ORDER BY n"
)
TRIM = """WITH gone AS (DELETE FROM log WHERE space = $1 AND position <= $2)
    INSERT INTO trims VALUES ($1, $2) ON CONFLICT (space) DO UPDATE SET through = greatest(trims.through, $2)"""


class PostgreSQLBackend(Backend[PostgreSQLSettings]):
    settings_type = PostgreSQLSettings
    max_log_bytes = LONG_LOG_BYTES
    reads_one_moment = True

    def __init__(self, settings: PostgreSQLSettings, data_dir: Path) -> None:
        super().__init__(settings, data_dir)
        self._database = Database(settings, data_dir, prepare=self._prepare, on_restart=self._count_restart)

    def _count_restart(self) -> None:
        self.restarts += 1

    async def open(self) -> None:
        await self._database.open()

    async def _prepare(self, session: Session) -> None:
        connection, name = session.connection, self.settings.namespace
        await connection.execute("BEGIN")
        await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", f'"{name}"')
        # The catalogue is queried, since a name look-up could use what was cached before the lock.
        tables = "SELECT count(*) FROM pg_tables WHERE schemaname = $1 AND tablename = 'layout'"
        if not await connection.fetchval("SELECT count(*) FROM pg_namespace WHERE nspname = $1", name):
            await connection.execute(f'CREATE SCHEMA "{name}"')
        if not await connection.fetchval(tables, name):
            await connection.execute(f"{TABLES} INSERT INTO layout VALUES ({self.layout})")
        self.check_layout(await connection.fetchval(f'SELECT version FROM "{name}".layout'))
        await connection.execute("COMMIT")

    async def close(self) -> None:
        await self._database.close()

    async def promotions(self) -> frozenset[str]:
        status = await self._database.status()
        return frozenset([f"{status.system}/{status.timeline}"] if status.timeline > 1 else [])

    async def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        if not values:
            return [Record(*row) if row[0] else None for row in await self._database.read(READ_STAMPS, space, keys)]
        rows = await self._database.read(READ, space, keys, budget)
        return [Record(row[0], row[1], unpack(row[2])) if row[0] else None for row in rows]

    async def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        order = "key DESC" if reverse else "key"
        sql = f"""SELECT key, stamp, expires{", value" if values else ""} FROM records
            WHERE space = $1 AND key >= $2 AND key < $3 ORDER BY {order} LIMIT $4"""
        if not values:
            rows = await self._database.read(sql, space, start, stop, limit)
            return Page([(key, Record(stamp, expires)) for key, stamp, expires in rows], more=len(rows) == limit)
        rows = await self._database.read(within_budget(sql, "value", order, "$5"), space, start, stop, limit, budget)
        more = len(rows) == limit or (bool(rows) and rows[-1]["spent"] + len(rows[-1]["value"]) >= budget)
        return Page([(key, Record(stamp, expires, unpack(value))) for key, stamp, expires, value, _ in rows], more)

    async def commit(self, space: str, commit: Commit) -> None:
        puts = {key: record for key, record in commit.writes.items() if record}
        rows = await self._database.write(
            DURABLE_COMMIT if self.settings.durable else COMMIT,
            space,
            list(commit.checks),
            list(commit.checks.values()),
            list(puts),
            [record.stamp for record in puts.values()],
            [record.expires for record in puts.values()],
            [pack(record.value) for record in puts.values()],
            [key for key in commit.writes if key not in puts],
            commit.log,
        )
        if not rows:
            raise Unavailable(not_durable("fsync or full_page_writes is off"))
        if not rows[0][0]:
            raise Conflict

    async def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        ((head, trimmed, positions, entries),) = await self._database.read(READ_LOG, space, after, limit, budget)
        return LogPage(sorted(zip(positions or (), entries or (), strict=True)), head, trimmed)

    async def log_heads(self, spaces: Sequence[str]) -> list[int]:
        return [head for (head,) in await self._database.read(LOG_HEADS, spaces)]

    async def trim_log(self, space: str, through: int) -> None:
        await self._database.write(TRIM, space, through)

    async def drop(self, space: str) -> bool:
        for table, column in (("records", "value"), ("log", "entry")):
            some = f"SELECT ctid AS id, {column} FROM {table} WHERE space = $1 LIMIT {DROP_ROWS}"
            ids = f"SELECT id FROM ({within_budget(some, column, 'id', str(DROP_BYTES))}) AS q"
            if await self._database.write(f"DELETE FROM {table} WHERE ctid = ANY (ARRAY({ids})) RETURNING 1", space):
                return False
        await self._database.write("DELETE FROM trims WHERE space = $1", space)
        return True
