"""The tables of layout 1, and the statements that read and write them."""

TRIMMED = "coalesce((SELECT through FROM trims WHERE space = $1), 0)"
HEAD = f"coalesce((SELECT max(position) FROM log WHERE space = $1), {TRIMMED})"
# LIMIT keeps the planner to one index look-up for each key, whatever its statistics say.
HELD = "LEFT JOIN LATERAL (SELECT ctid, * FROM records WHERE space = $1 AND key = wanted.key LIMIT 1) AS held ON true"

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
    IF EXISTS (SELECT FROM unnest($2, $3) AS wanted (key, stamp) {HELD}
               WHERE coalesce(held.stamp, 0) <> wanted.stamp) THEN
        RETURN false;
    END IF;
    INSERT INTO records SELECT $1, * FROM unnest($4, $5, $6, $7) ON CONFLICT (space, key)
        DO UPDATE SET stamp = excluded.stamp, expires = excluded.expires, value = excluded.value;
    IF cardinality($8) > 0 THEN
        DELETE FROM records WHERE ctid = ANY (ARRAY(SELECT held.ctid FROM unnest($8) AS wanted (key) {HELD}));
    END IF;
    IF $9 IS NOT NULL THEN INSERT INTO log VALUES ($1, {HEAD} + 1, $9); END IF;
    RETURN true;
END $body$;
"""
COMMIT = "SELECT checked_commit($1, $2, $3, $4, $5, $6, $7, $8, $9)"
# The server's settings can be reloaded at any moment, so each commit looks at them. It gives no row if it refuses.
DURABLE_COMMIT = f"{COMMIT} WHERE current_setting('fsync')::boolean AND current_setting('full_page_writes')::boolean"


def within_budget(query: str, column: str, order: str, budget: str) -> str:
    """The query's rows, in order, until the column's sizes have reached the budget."""
    spent = f"sum(octet_length({column})) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) - octet_length({column})"
    return (
        f"SELECT * FROM (SELECT *, {spent} AS spent FROM ({query}) AS q) AS q WHERE spent < {budget} ORDER BY {order}"
    )


WANTED = f"FROM unnest($2::bytea[]) WITH ORDINALITY AS wanted (key, n) {HELD}"
READ_STAMPS = f"SELECT stamp, expires {WANTED} ORDER BY n"
READ = within_budget(f"SELECT stamp, expires, coalesce(value, '') AS value, n {WANTED}", "value", "n", "$3")
ENTRIES = "SELECT position, entry FROM log WHERE space = $1 AND position > $2 ORDER BY position LIMIT $3"
READ_LOG = f"""SELECT {HEAD}, {TRIMMED}, array_agg(position), array_agg(entry)
    FROM ({within_budget(ENTRIES, "entry", "position", "$4")}) AS q"""
HEADS = f"SELECT {HEAD.replace('$1', 'name')} FROM unnest($1::text[]) WITH ORDINALITY AS wanted (name, n) ORDER BY n"
TRIM = """WITH gone AS (DELETE FROM log WHERE space = $1 AND position <= $2)
    INSERT INTO trims VALUES ($1, $2) ON CONFLICT (space) DO UPDATE SET through = greatest(trims.through, $2)"""
