"""Random queries over random data, against SQLite's own answers."""

import json
import random
import time
from decimal import Decimal
from xml.sax.saxutils import escape

import apsw
import pytest

from tests.support.processes import eventually
from tests.support.wire import Space, document, indexes, row, schema, tag

LONG = "x" * 70
POOLS = {
    "s": ["", "a", "ab", "b", "Z", "é", "\U0001f600", "\uffee", "10", "9", LONG + "a", LONG + "b", LONG[:64]],
    "n": [0, -1, 1, 2, 9, 10, 2**53, 2**53 + 1, 2**53 + 2, -(2**60) - 1],
    "d": [0.0, 0.25, -0.25, 1.5, 2.0, 100.125],
    "b": [True, False],
}
SIGNS = {"eq": "=", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class Rows:
    table = "t"
    data_type = "column"

    @staticmethod
    def schema(version, indexed):
        return schema(
            version, t=" ".join(each + "*" * indexed for each in ("s", "n:integer", "d:decimal", "b:boolean"))
        )

    @staticmethod
    def spelt(value):
        return str(value).lower() if isinstance(value, bool) else str(value)

    def item(self, key, values, **options):
        return row(key, {name: self.spelt(value) for name, value in values.items()}, **options)

    @staticmethod
    def path(name):
        return name

    @staticmethod
    def read(name, text):
        return text if name == "s" else json.loads(text, parse_float=Decimal)


class Documents:
    table = None
    data_type = "document"
    spelt = staticmethod(json.dumps)

    def schema(self, version, indexed):
        return indexes(*map(self.path, POOLS if indexed else ()), version=version)

    @staticmethod
    def item(key, values, **options):
        return document(key, {"in": {"n": values["n"]} if "n" in values else {}} | values, **options)

    @staticmethod
    def path(name):
        return "in.n" if name == "n" else name

    @staticmethod
    def read(name, text):
        return json.loads(text, parse_float=Decimal)


def condition(chance, kind, depth=0):
    """As XML, and as SQL with its parameters. In ADS a comparison with a missing field is plainly false."""
    if depth < 2 and chance.random() < 0.4:
        junction = chance.choice(["and", "and", "or", "not"])
        parts = [condition(chance, kind, depth + 1) for _ in range(chance.randint(1, 3))]
        sql = (" OR " if junction == "or" else " AND ").join(sql for _, sql, _ in parts)
        values = [value for *_, values in parts for value in values]
        return tag(junction, *(xml for xml, *_ in parts)), f"{'NOT ' * (junction == 'not')}({sql})", values
    name = chance.choice("ssnndb")
    operator, value = (
        chance.choice([*SIGNS, "eq", "eq", "exists", *["prefix"] * (name == "s")]),
        chance.choice(POOLS[name]),
    )
    if operator == "exists":
        return tag("exists", field=kind.path(name)), f"{name} IS NOT NULL", []
    sql = f"substr(s, 1, {len(value)}) = ?" if operator == "prefix" else f"{name} {SIGNS[operator]} ?"
    return tag(operator, escape(kind.spelt(value)), field=kind.path(name)), f"coalesce({sql}, 0)", [value]


def scribble(chance, kind, space, db):
    for _ in range(8):
        items, name = [], chance.choice(["put", "put", "put", "set", "delete"])
        for key in (chance.choice("ab") + str(chance.randrange(60)) for _ in range(15)):
            values = {column: chance.choice(pool) for column, pool in POOLS.items() if chance.random() < 0.8}
            is_brief = name == "put" and chance.random() < 0.1
            if name != "set":
                db.execute("DELETE FROM t WHERE key = ?", (key,))
            if name == "put" and not is_brief:
                db.execute("INSERT INTO t (key) VALUES (?)", (key,))
            for column, value in values.items():
                db.execute(f"UPDATE t SET {column} = ? WHERE key = ?", (value, key))
            bare = tag("row" if kind.table else "document", key=key)
            items.append(bare if name == "delete" else kind.item(key, values, ttl=0.001 if is_brief else None))
        assert set(space.do(name, *items).errors) <= {"DoesNotExist"}
        time.sleep(0.002)


def listing(chance, kind, db):
    xml, sql, values = condition(chance, kind)
    prefix, after, reverse = (
        chance.choice(["", "", "a", "b1"]),
        chance.choice([None, None, "a3"]),
        chance.random() < 0.3,
    )
    limit = chance.choice([None, 1, 7])
    order = f"AND key LIKE '{prefix}%' AND key > '{after or ''}' ORDER BY key {'DESC' * reverse}"
    keys = [key for (key,) in db.execute(f"SELECT key FROM t WHERE {sql} {order}", values)]

    def check(found):
        assert [each.get("key") for each in found] == keys[:limit], xml
        assert (found.get("more") == "true") == (len(keys) > (limit or len(keys)))

    return tag(
        "query", tag("where", xml), table=kind.table, key=prefix, after=after, reverse=reverse, limit=limit
    ), check


def summary(chance, kind, db):
    xml, sql, values = condition(chance, kind)
    by, limit = chance.sample("snb", chance.randrange(3)), chance.choice([None, 2])
    figures = [("count", "s"), ("sum", "n"), ("sum", "d"), ("min", "s"), ("max", "n"), ("min", "d"), ("avg", "d")]
    columns = ", ".join(
        [*by, "count(*)", *(f"{function}({name})".replace("sum(n)", "decimal_total(n)") for function, name in figures)]
    )
    grouping = f"GROUP BY {', '.join(by)} ORDER BY {', '.join(by)}" if by else ""
    expected = list(db.execute(f"SELECT {columns} FROM t WHERE {sql} {grouping}", values))[:limit]
    names = [*by, "n", "n", *(name for _, name in figures[1:])]

    def check(found):
        for group, wanted in zip(found, expected, strict=True):
            *exact, average = (
                None if it.get("missing") else kind.read(name, it.text or "")
                for name, it in zip(names, group, strict=True)
            )
            assert exact == [int(it) if type(it) is bytes else it for it in wanted[:-1]], xml
            assert average == wanted[-1] or float(average) == pytest.approx(wanted[-1])

    content = [tag("group-by", field=kind.path(name)) for name in by] + [tag("count")]
    content += [tag(function, field=kind.path(name)) for function, name in figures]
    return tag("query", tag("where", xml), *content, table=kind.table, limit=limit), check


class Total:
    """SQLite's own sum overflows at 64 bits."""

    total = None

    def step(self, value):
        self.total = self.total if value is None else (self.total or 0) + value

    def final(self):
        return None if self.total is None else b"%d" % self.total


@pytest.mark.parametrize("kind", [Rows(), Documents()], ids=["rows", "documents"])
def test_answers_agree_as_data_and_indexes_come_and_go(admin, kind):
    chance, db = random.Random(7), apsw.Connection(":memory:")
    db.execute("CREATE TABLE t (key TEXT PRIMARY KEY, s TEXT, n INTEGER, d REAL, b INTEGER)")
    db.create_aggregate_function("decimal_total", Total)
    space, neighbour = (
        Space(admin, admin.new_space(kind.schema("1.0", True), data_type=kind.data_type).name, kind.table) for _ in "12"
    )
    neighbour.do("put", *(kind.item(f"a{n}x", {"s": "a", "n": n}) for n in range(10))).ok()
    for major, indexed in enumerate([True, False, True], 1):
        admin.create(space.name, kind.schema(f"{major}.0", indexed), data_type=kind.data_type).ok()
        eventually(lambda: b"building" not in admin.definition(space.name).body)
        for _ in range(2):
            queries = [chance.choice([listing, listing, summary])(chance, kind, db) for _ in range(40)]
            for (_, check), found in zip(queries, space.request(*(xml for xml, _ in queries)).ok().root, strict=True):
                check(found)
            scribble(chance, kind, space, db)
