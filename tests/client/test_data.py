import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ads import client as package
from ads.client import (
    AlreadyExists,
    DoesNotExist,
    InvalidRequest,
    Item,
    NewerVersion,
    NoSuchDataspace,
    NoSuchTable,
    SchemaViolation,
    op,
)
from ads.model.errors import Error
from tests.support.wire import ROOT, unique

TEXT = st.text(
    st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufffe\uffff") | st.sampled_from("\t\r\n")
)
TYPES = {"n": int, "cost": Decimal, "ok": bool, "at": datetime}


@pytest.fixture
def rows(client):
    columns = {"note": "string", "n": "integer", "cost": "decimal", "ok": "boolean", "at": "datetime"}
    return client.table(client.admin.create(unique(), tables={"t": columns, "u": columns}).name, "t", types=TYPES)


def test_every_error_is_an_exception_of_its_name():
    assert all(issubclass(getattr(package, error.name), package.AdsError) for error in Error)


def test_importing_and_using_it_loads_no_server():
    code = "import sys; from ads.client import Client; Client(token='t'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [
        name for name in loaded if name.startswith(("aiohttp", "apsw", "plugdb", "ads.operations", "ads.service"))
    ]


@settings(max_examples=60)
@given(key=TEXT.filter(lambda key: 0 < len(key) < 200), value=TEXT | st.binary())
def test_any_key_and_value_come_back_as_they_were(entries, rows, key, value):
    version = entries.put(key, value).version
    assert entries.get(key) == Item(key, value, version)
    rows.put(key, {"note": value})
    assert rows.get(key).value == {"note": value}


def test_single_items_and_their_errors(client, entries):
    assert entries.find("k") is None and entries.add("k", "1").version == 1
    with pytest.raises(AlreadyExists, match="'k'"):
        entries.add("k", "2")
    with pytest.raises(NewerVersion) as newer:
        entries.put("k", "2", version=7)
    assert (newer.value.key, newer.value.version) == ("k", 1)
    assert entries.count("k", 5) == 6
    with pytest.raises(SchemaViolation):
        entries.count("k", -7, minimum=0)
    assert entries.set("k", "x", ttl=1e2).version == 3 and entries.get("k").expires > datetime.now(UTC)
    assert entries.delete("k").version == 3 and len(entries.add("", "v", auto_key=True).key) == 26
    with pytest.raises(DoesNotExist):
        entries.get("k")
    with pytest.raises(NoSuchDataspace):
        client.entries("Absent").get("k")


def test_mistakes_are_named(entries, rows):
    for text in ("a\0b", "\ud800"):
        with pytest.raises(InvalidRequest, match="must be bytes"):
            entries.put("k", text)
    for mistake in (
        lambda: entries.put("k", 1),
        lambda: entries.get(1),
        lambda: entries.get_many("ab"),
        lambda: rows.put("k", "v"),
    ):
        with pytest.raises(TypeError):
            mistake()


def test_rows_take_and_give_pythons_types(rows):
    row = {"n": 10**30, "cost": Decimal("1E-9"), "ok": False, "at": datetime(2027, 1, 2, 3, tzinfo=UTC)}
    rows.put("r", row | {"note": None})
    assert rows.get("r").value == row
    rows.set("r", {"n": None, "cost": 0.1})
    assert rows.get("r", columns=["n", "cost"]).value == {"cost": Decimal("0.1")}
    rows.update("r", lambda old: {"note": str(old.pop("ok"))})
    assert rows.get("r").value == {"note": "False"}


def test_large_batches_and_ranges_page_by_themselves(entries):
    values = {f"k{n:05}": str(n) for n in range(12_500)}
    assert len(entries.put_many(values)) == len(values)
    assert {item.key: item.value for item in entries.range("k")} == values
    assert [item.key for item in entries.range(reverse=True, limit=1500)] == list(values)[:-1501:-1]
    assert [item.key for item in entries.range(after="k00001", before="k00004")] == ["k00002", "k00003"]
    assert [item.value for item in entries.keys(limit=2)] == [None, None] and not list(entries.range(limit=0))
    assert list(entries.get_many(["absent", *values])) == list(values)
    assert [item.key for item in entries.delete_many(["absent", "k00000"])] == ["k00000"]
    with pytest.raises(InvalidRequest):
        entries.delete_range()
    assert entries.delete_range("k") == len(values) - 1


def test_batches_of_the_largest_values(entries):
    values = {str(n): '"' * 10 + "x" * (4 * 2**20 - 10) for n in range(17)}
    entries.put_many(values)
    assert {key: item.value for key, item in entries.get_many(values).items()} == values
    assert [type(each) for each in entries.batch([op.put("k", "v"), op.get("0"), op.get("1")])] == [Item] * 3


def test_a_batch_goes_on_after_failures_and_an_atomic_request_does_not(rows):
    steps = [
        op.add("a", {}),
        op.add("a", {}),
        op.get("b"),
        op.put("b", {}, table="v"),
        op.put("b", {"n": 1}, table="u"),
    ]
    assert list(map(type, rows.batch(steps))) == [Item, AlreadyExists, DoesNotExist, NoSuchTable, Item]
    with pytest.raises(NewerVersion):
        rows.atomic([op.delete("a"), op.get("b", version=9, table="u")])
    assert [item.value for item in rows.atomic([op.set("a", {"n": 2}), op.get("a")])] == [None, {"n": 2}]


def test_update_loses_nothing_among_threads_and_keeps_the_expiry(entries):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: entries.update("k", lambda old: old + "x", default=""), range(60)))
    assert entries.get("k").value == "x" * 60
    entries.put("t", "a", ttl=100)
    assert entries.update("t", str.upper) == entries.get("t") and entries.get("t").expires
    with pytest.raises(DoesNotExist):
        entries.update("absent", str.upper)


async def test_the_async_client_does_the_same(async_client):
    entries = async_client.entries((await async_client.admin.create(unique())).name)
    async with await entries.watch("n") as events:
        await asyncio.gather(*(entries.update("n", lambda old: old + "x", default="") for _ in range(20)))
        assert [(await anext(events)).changes[0].value for _ in range(20)] == ["x" * n for n in range(1, 21)]
    await entries.put_many({f"k{n}": "x" * 1500 for n in range(1500)})
    assert len([item async for item in entries.range("k")]) == 1500
    with pytest.raises(TypeError, match="async for"):
        list(entries.range())


def test_the_types_tell_the_two_clients_apart(tmp_path):
    (tmp_path / "use.py").write_text(
        """
from typing import assert_type
from ads.client import AsyncClient, Client, Event

assert_type(Client().entries("D").count("k"), int)
assert_type(next(iter(Client().table("D", "t").watch())), Event)

async def main() -> None:
    assert_type(await AsyncClient().entries("D").count("k"), int)
    assert_type((await AsyncClient().admin.services())[0].name, str)
    async for row in AsyncClient().table("D", "t").range():
        assert_type(row.version, int)
    Client().table("D", "t").put("k", "no row")  # type: ignore[arg-type]
"""
    )
    command = [sys.executable, "-m", "mypy", tmp_path / "use.py", "--cache-dir", tmp_path]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert checked.returncode == 0, checked.stdout
