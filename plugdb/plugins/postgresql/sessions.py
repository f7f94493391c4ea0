"""One connection to one host: how it is set up, and what it can learn of its server without any privilege."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import asyncpg
from msgspec import Struct

from plugdb import BackendError, Full, Misconfigured, Settings, Unavailable

CONNECT_SECONDS = 4
POOLER_TEST_SECONDS = 0.5

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
CONFIGURATION_ERRORS = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.SyntaxOrAccessError,
)
BAD_URL = "the setting url must look like postgresql://user:password@host:5432/name"
TRANSACTION_POOLER = (
    "a pooler such as PgBouncer shares server sessions between its clients, but ADS keeps settings and prepared "
    "statements in them; set pool_mode = session for this database, or connect to PostgreSQL directly"
)

# These are set after connecting, because a pooler refuses them as startup parameters.
CONFIGURE = """SELECT set_config(name, value, false) FROM (VALUES
    ('search_path', $1), ('statement_timeout', $2), ('idle_in_transaction_session_timeout', $2),
    ('default_transaction_isolation', 'read committed'),
    -- A commit waits for the disk and for any synchronous standby, and only a warning tells that it did not.
    ('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END),
    ('client_min_messages', 'warning'),
    -- Every statement follows an index, and a plan made while a table was small must not outlive that.
    ('plan_cache_mode', 'force_generic_plan'), ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('jit', 'off')
    ) AS wanted (name, value)"""

INSPECT = """WITH used AS (
    SELECT count(*) AS by_all, count(*) FILTER (WHERE usename = session_user) AS by_role,
        count(*) FILTER (WHERE datname = current_database()) AS by_database,
        count(*) FILTER (WHERE application_name = 'ads') AS by_ads
    FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL
), allowed AS (
    SELECT CASE WHEN NOT rolsuper THEN nullif(rolconnlimit, -1) END AS to_role,
        CASE WHEN NOT rolsuper THEN nullif(datconnlimit, -1) END AS to_database,
        current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
            - coalesce(current_setting('reserved_connections', true)::int, 0) AS to_all
    FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database()
)
SELECT (pg_control_system()).system_identifier AS system, is_standby,
    -- Recovery from a crash keeps the start time, but resets the statistics.
    concat(pg_postmaster_start_time(), ' ', (SELECT stats_reset FROM pg_stat_archiver)) AS started,
    CASE WHEN is_standby
        THEN greatest((pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline)
        ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END AS timeline,
    CASE WHEN is_standby THEN 0 ELSE (pg_current_wal_flush_lsn() - '0/0')::bigint END AS position,
    to_regclass('records')::oid AS table_id,
    CASE WHEN NOT current_setting('fsync')::boolean THEN 'fsync is off'
        WHEN NOT current_setting('full_page_writes')::boolean THEN 'full_page_writes is off'
        ELSE (SELECT 'the table ' || min(relname) || ' is unlogged' FROM pg_class WHERE relpersistence = 'u'
            AND oid = ANY (ARRAY[to_regclass('records'), to_regclass('log'), to_regclass('trims')])) END AS risk,
    least(to_role - by_role, to_database - by_database, to_all - by_all) AS free_slots,
    coalesce(by_role >= to_role, false) OR by_ads >= least(to_database, to_all) AS is_filled_by_ads
FROM used, allowed, pg_is_in_recovery() AS is_standby"""


class PostgreSQLSettings(Settings, frozen=True, kw_only=True):
    url: str

    durable: bool = True
    """Refuse a server that could lose acknowledged writes in a crash or a power loss."""


def not_durable(risk: str) -> str:
    return f"{risk}, so a crash could lose acknowledged writes; change that, or set durable to false"


class NoFreeSlot(Unavailable):
    """The server, the database or the role has all the connections that it may have."""


def translated(error: Exception) -> BackendError:
    """Return the contract's exception for one of FAILURES, supposing that nothing was written."""
    if isinstance(error, asyncpg.TooManyConnectionsError):
        return NoFreeSlot(f"{error}; raise CONNECTION LIMIT or max_connections, or run fewer workers")
    if isinstance(error, asyncpg.DiskFullError):
        return Full(str(error))
    if isinstance(error, asyncpg.DuplicatePreparedStatementError | asyncpg.InvalidSQLStatementNameError):
        return Misconfigured(TRANSACTION_POOLER)
    return (Misconfigured if isinstance(error, CONFIGURATION_ERRORS) else Unavailable)(
        str(error) or "no answer in time"
    )


class Host(Struct, frozen=True):
    name: str
    """Messages name the host as the URL does. The name is empty if the URL leaves the host to the environment."""

    url: str


def hosts_of(url: str) -> list[Host]:
    """Make one URL for each host, because the driver would try them in order and wait for ever on one that hangs."""
    try:
        parts = urlsplit(url)
        user, at, names = parts.netloc.rpartition("@")
        if names:
            before, after = f"{parts.scheme}://{user}{at}", f"{parts.path}?{parts.query}"
            return [Host(name, before + name + after) for name in names.split(",")]
        query = dict(parse_qsl(parts.query))
        listed, ports = query.get("host", "").split(","), query.get("port", "").split(",")
        hosts = []
        for name, port in zip(listed, ports * len(listed) if len(ports) == 1 else ports, strict=True):
            own_query = urlencode(query | {"host": name, "port": port}, quote_via=quote)
            own_url = f"{parts.scheme}://{parts.netloc}{parts.path}?{own_query}"
            hosts.append(Host(f"{name}:{port}" if name and port else name, own_url))
    except ValueError as error:
        raise Misconfigured(BAD_URL) from error
    return hosts if len(hosts) > 1 else [Host(hosts[0].name, url)]


class Status(Struct, frozen=True):
    system: int
    """A primary shares this identifier with its standbys and its copies."""

    is_standby: bool
    started: str

    timeline: int
    """The timeline grows with each promotion."""

    position: int
    """A primary has flushed its write-ahead log up to this position. It is 0 for a standby."""

    table_id: int | None
    """This id changes when the tables are restored from a dump."""

    risk: str | None
    """This names what could make the server lose a commit."""

    free_slots: int
    """The user may open this many more connections."""

    is_filled_by_ads: bool
    """No slot is free, and it is the workers of ADS that compete for them."""

    @property
    def incarnation(self) -> tuple[int, bool, str, int]:
        """This value changes only when the server restarts, recovers from a crash or is promoted."""
        return self.system, self.is_standby, self.started, self.timeline


class Session:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.ready_at = self.used_at = time.monotonic()
        self.skipped_standby = False
        """A commit in this session returned without the confirmation of the synchronous standbys."""

    async def inspect(self) -> Status:
        return Status(**await self.connection.fetchrow(INSPECT))

    async def listen(self, channel: str, on_doubt: Callable[[str], None]) -> None:
        """Call `on_doubt` when a commit may be visible but not replicated, with the sender's id if there is one."""

        def on_warning(_: object, message: Any) -> None:
            # The text is translated and the code is generic, so only the source identifies this warning.
            if message.server_source_function == "SyncRepWaitForLSN":
                self.skipped_standby = True
                on_doubt("")

        self.connection.add_log_listener(on_warning)
        await self.connection.add_listener(channel, lambda _connection, _pid, _channel, payload: on_doubt(payload))

    def close(self) -> None:
        """Close at once, because an orderly close would wait for a server that hangs."""
        self.connection.terminate()


async def connect(host: Host) -> Session:
    # The environment may name several hosts, among which only the driver can choose.
    role: Any = "any" if host.name else "primary"
    try:
        connection = await asyncpg.connect(
            host.url, server_settings={"application_name": "ads"}, target_session_attrs=role
        )
    except (ValueError, IndexError, OverflowError) as error:
        raise Misconfigured(BAD_URL) from error
    return Session(connection)


async def configure(session: Session, settings: PostgreSQLSettings) -> None:
    await session.connection.execute(CONFIGURE, f'"{settings.namespace}"', str(round(settings.timeout * 1000)))


async def refuse_transaction_pooler(session: Session, host: Host) -> None:
    """A transaction pooler shows itself by giving one client two server processes, or two clients the same one."""
    ask = "SELECT pg_backend_pid()"
    own = await session.connection.fetchval(ask)
    if own == session.connection.get_server_pid():
        return
    # A session pooler that has no second connection to give makes the second client wait, or turns it away.
    with suppress(TimeoutError, asyncpg.TooManyConnectionsError, asyncpg.ProtocolViolationError):
        async with asyncio.timeout(POOLER_TEST_SECONDS):
            other = await connect(host)
            try:
                others = {await other.connection.fetchval(ask) for _ in range(3)}
            finally:
                other.close()
        if own in others or len(others) > 1:
            raise Misconfigured(TRANSACTION_POOLER)
    if {await session.connection.fetchval(ask) for _ in range(3)} != {own}:
        raise Misconfigured(TRANSACTION_POOLER)
