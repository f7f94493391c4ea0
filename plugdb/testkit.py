"""The contract's tests, for any plugin to inherit. They need the extra `testkit`.

class TestMyPlugin(BackendContract):
    plugin = "mine"

    @pytest.fixture
    def settings(self):
        return {"url": "..."}
"""

import asyncio
import random
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import pytest
import pytest_asyncio

from plugdb import MAX_COMMIT_BYTES, MAX_KEY_BYTES, MAX_KEYS, MAX_WRITES, Backend, Commit, Conflict, Record, Unavailable
from plugdb.registry import find_plugin

Store = Backend[Any]
Connect = Callable[..., Awaitable[Store]]

PLENTY = 2**30
END = b"\xff" * (MAX_KEY_BYTES + 1)


async def read_all(backend: Store, space: str, keys: Sequence[bytes], budget: int = PLENTY) -> list[Record | None]:
    records: list[Record | None] = []
    while len(records) < len(keys):
        some = await backend.read(space, keys[len(records) :], values=True, budget=budget)
        assert some, "a read must return at least one result"
        records += some
    return records


async def scan_all(
    backend: Store,
    space: str,
    start: bytes = b"",
    stop: bytes = END,
    *,
    reverse: bool = False,
    limit: int = 1000,
    budget: int = PLENTY,
) -> list[tuple[bytes, Record]]:
    rows: list[tuple[bytes, Record]] = []
    while True:
        page = await backend.scan(space, start, stop, reverse=reverse, limit=limit, values=True, budget=budget)
        assert len(page.rows) <= limit
        rows += page.rows
        if not page.more:
            return rows
        last = page.rows[-1][0]
        start, stop = (start, last) if reverse else (last + b"\0", stop)


async def log_all(backend: Store, space: str, after: int = 0) -> list[tuple[int, bytes]]:
    entries: list[tuple[int, bytes]] = []
    while some := (await backend.read_log(space, after, limit=100, budget=PLENTY)).entries:
        entries += some
        after = some[-1][0]
    return entries


class _Fixtures:
    plugin: str

    @pytest_asyncio.fixture
    async def connect(self, settings: dict[str, str], tmp_path: Path) -> AsyncIterator[Connect]:
        """Give a function that opens one more backend on the same store, as another node would."""
        opened: list[Store] = []

        async def connect(**changed: str) -> Store:
            backend = find_plugin(self.plugin).configure(settings | changed, tmp_path)
            opened.append(backend)
            await backend.open()
            return backend

        yield connect
        for backend in opened:
            await backend.close()

    @pytest_asyncio.fixture
    async def backend(self, connect: Connect) -> Store:
        return await connect()

    @pytest.fixture
    def space(self) -> str:
        return secrets.token_hex(8)


@pytest.mark.asyncio
class BackendContract(_Fixtures):
    """Every plugin must pass these tests. Give a subclass the `plugin`'s entry-point name and a `settings` fixture."""

    async def test_a_new_space_is_empty(self, backend: Store, space: str) -> None:
        assert await read_all(backend, space, [b"a", b"b"]) == [None, None]
        assert await scan_all(backend, space) == []
        log = await backend.read_log(space, 0, limit=10, budget=PLENTY)
        assert (log.entries, log.head, log.trimmed) == ([], 0, 0)

    async def test_records_come_back_as_written(self, backend: Store, space: str) -> None:
        values = [
            None,
            "",
            b"",
            "é\0😀",
            bytes(range(256)),
            [1, [b"x"]],
            {},
            {"a": "", "é.b": b"\0\xff", "c": "é"},
        ]
        records = [Record(2**63 - 1 - n, n and 2**63 - n, value) for n, value in enumerate(values)]
        keys = [b"k%d" % n for n in range(len(records))]
        await backend.commit(space, Commit({}, dict(zip(keys, records, strict=True))))
        assert await read_all(backend, space, [*keys, b"absent", keys[0]]) == [*records, None, records[0]]
        assert await scan_all(backend, space) == list(zip(keys, records, strict=True))

    async def test_values_are_left_out_on_request(self, backend: Store, space: str) -> None:
        await backend.commit(space, Commit({}, {b"a": Record(1, 7, "x" * 200_000), b"b": Record(2, 0, {"c": "d"})}))
        bare = [Record(1, 7), Record(2, 0)]
        assert await backend.read(space, [b"a", b"b", b"c"], values=False, budget=1) == [*bare, None]
        page = await backend.scan(space, b"", END, reverse=False, limit=9, values=False, budget=1)
        assert [record for _, record in page.rows] == bare

    async def test_a_write_replaces_the_whole_record(self, backend: Store, space: str) -> None:
        values = [{"a": "1", "b": "2"}, {"b": "3"}, "x" * 300_000, "short", {"a": "4"}, {}]
        for stamp, value in enumerate(values, 1):
            await backend.commit(space, Commit({}, {b"k": Record(stamp, 0, value)}))
            assert await scan_all(backend, space) == [(b"k", Record(stamp, 0, value))]

    async def test_a_deleted_key_can_be_written_again_at_once(self, backend: Store, space: str) -> None:
        for stamp in range(1, 6):
            await backend.commit(space, Commit({b"k": 0}, {b"k": Record(stamp), b"never there": None}))
            assert await scan_all(backend, space) == [(b"k", Record(stamp))]
            await backend.commit(space, Commit({b"k": stamp}, {b"k": None}))
            assert await read_all(backend, space, [b"k"]) == [None]

    @pytest.mark.parametrize("check", [{b"a": 0}, {b"a": 2**62 + 1}, {b"b": 1}, {b"a": 2**62, b"b": 1}])
    async def test_a_failed_check_writes_nothing(self, backend: Store, space: str, check: dict[bytes, int]) -> None:
        await backend.commit(space, Commit({}, {b"a": Record(2**62)}))
        with pytest.raises(Conflict):
            await backend.commit(space, Commit(check, {b"a": None, b"c": Record(1)}, b"entry"))
        with pytest.raises(Conflict):
            await backend.commit(space, Commit(check, {}))
        await backend.commit(space, Commit({b"a": 2**62, b"b": 0}, {}))
        assert await scan_all(backend, space) == [(b"a", Record(2**62))]
        assert await log_all(backend, space) == []

    async def test_a_conflict_does_not_fail_its_neighbours(self, backend: Store, space: str) -> None:
        commits = [Commit({b"%d" % n: n % 2}, {b"%d" % n: Record(1)}) for n in range(10)]
        results = await asyncio.gather(*(backend.commit(space, each) for each in commits), return_exceptions=True)
        assert [type(result) for result in results] == [type(None), Conflict] * 5
        assert [key for key, _ in await scan_all(backend, space)] == [b"0", b"2", b"4", b"6", b"8"]

    async def test_random_commits_and_scans_agree_with_a_dict(self, backend: Store, space: str) -> None:
        chance = random.Random(1)

        def any_key() -> bytes:
            return bytes(chance.choices(b"\x00\x01/:Aa\x7f\x80\xff", k=chance.randint(1, 3)))

        model: dict[bytes, Record] = {}
        for stamp in range(1, 31):
            writes: dict[bytes, Record | None] = {any_key(): Record(stamp, 0, "v" * stamp) for _ in range(8)}
            writes |= dict.fromkeys(chance.sample(sorted(model), min(3, len(model))))
            checks = {key: model[key].stamp if key in model else 0 for key in writes}
            await backend.commit(space, Commit(checks, writes))
            model = {key: record for key, record in (model | writes).items() if record}
            start, stop = sorted(chance.choice([any_key(), *model]) for _ in range(2))
            expected = sorted((key, record) for key, record in model.items() if start <= key < stop)
            limit, budget = chance.choice([3, 7, 100]), chance.choice([100, PLENTY])
            assert await scan_all(backend, space, start, stop, limit=limit, budget=budget) == expected
            backwards = await scan_all(backend, space, start, stop, reverse=True, limit=limit, budget=budget)
            assert backwards == expected[::-1]

    async def test_budgets_bound_what_comes_back(self, backend: Store, space: str) -> None:
        keys = [b"%d" % n for n in range(8)]
        big = Record(1, 0, b"x" * 300_000)
        for key in keys:
            await backend.commit(space, Commit({}, {key: big}, big.value))
        for budget, most in ((1, 1), (700_000, 3)):
            assert 1 <= len(await backend.read(space, keys, values=True, budget=budget)) <= most
            page = await backend.scan(space, b"", END, reverse=False, limit=99, values=True, budget=budget)
            assert page.more and 1 <= len(page.rows) <= most
            assert 1 <= len((await backend.read_log(space, 0, limit=99, budget=budget)).entries) <= most
        assert await read_all(backend, space, keys, budget=1) == [big] * 8

    async def test_the_largest_commit_fits(self, backend: Store, space: str) -> None:
        chance = random.Random(2)
        key = chance.randbytes(MAX_KEY_BYTES)
        record = Record(1, 0, chance.randbytes(MAX_COMMIT_BYTES - 2 * MAX_KEY_BYTES - 8))
        entry = chance.randbytes(backend.max_log_bytes)
        await backend.commit(space, Commit({key: 0}, {key: record}, entry))
        assert await read_all(backend, space, [key]) == [record]
        assert await scan_all(backend, space, reverse=True) == [(key, record)]
        assert [data for _, data in await log_all(backend, space)] == [entry]

    async def test_the_most_keys_fit(self, backend: Store, space: str) -> None:
        keys = [b"%05d" % n + b"k" * 300 for n in range(MAX_KEYS)]
        await backend.commit(space, Commit(dict.fromkeys(keys, 0), dict.fromkeys(keys, Record(1, 0, "v"))))
        assert await read_all(backend, space, keys) == [Record(1, 0, "v")] * MAX_KEYS
        assert [key for key, _ in await scan_all(backend, space, limit=MAX_KEYS)] == keys
        await backend.commit(space, Commit(dict.fromkeys(keys, 1), dict.fromkeys(keys)))
        assert await scan_all(backend, space) == []

    async def test_the_most_writes_fit(self, backend: Store, space: str) -> None:
        writes: dict[bytes, Record | None] = {b"%05d" % n: Record(1) if n % 8 == 0 else None for n in range(MAX_WRITES)}
        await backend.commit(space, Commit({}, writes))
        assert await scan_all(backend, space, limit=MAX_KEYS) == [row for row in writes.items() if row[1]]

    async def test_racing_nodes_lose_no_update_and_log_in_commit_order(self, connect: Connect, space: str) -> None:
        async def count(node: Store) -> None:
            for _ in range(10):
                while True:
                    (record,) = await read_all(node, space, [b"n"])
                    n = record.stamp if record else 0
                    try:
                        await node.commit(space, Commit({b"n": n}, {b"n": Record(n + 1)}, b"%d" % (n + 1)))
                        break
                    except Conflict:
                        continue

        nodes = [await connect(), await connect()]
        await asyncio.gather(*map(count, nodes * 2))
        assert await read_all(nodes[0], space, [b"n"]) == [Record(40)]
        assert [int(data) for _, data in await log_all(nodes[1], space)] == list(range(1, 41))

    async def test_a_read_is_of_one_moment_if_the_plugin_says_so(self, connect: Connect, space: str) -> None:
        one, other = await connect(), await connect()
        keys = [b"%03d" % n for n in range(200)]

        async def write() -> None:
            for stamp in range(1, 30):
                await one.commit(space, Commit({}, dict.fromkeys(keys, Record(stamp, 0, "v"))))

        writer, seen = asyncio.create_task(write()), list[set[Record | None]]()
        while not writer.done():
            seen.append(set(await other.read(space, keys, values=True, budget=2**20)))
            page = await other.scan(space, b"", END, reverse=False, limit=999, values=True, budget=2**20)
            seen.append({record for _, record in page.rows})
            await asyncio.sleep(0)
        await writer
        assert max(map(len, seen)) == 1 or not other.reads_one_moment

    async def test_keys_that_are_only_checked_are_guarded_too(self, connect: Connect, space: str) -> None:
        one, other = await connect(), await connect()
        for n in range(15):
            a, b = b"a%d" % n, b"b%d" % n
            results = await asyncio.gather(
                one.commit(space, Commit({a: 0}, {b: Record(1)})),
                other.commit(space, Commit({b: 0}, {a: Record(1)})),
                return_exceptions=True,
            )
            assert {type(result) for result in results} == {type(None), Conflict}

    async def test_a_log_reader_misses_nothing_under_racing_writers(self, connect: Connect, space: str) -> None:
        async def write(node: Store, name: bytes) -> None:
            for n in range(15):
                await node.commit(space, Commit({name: n}, {name: Record(n + 1)}, b"%s%d" % (name, n)))

        one, other = await connect(), await connect()
        writers = asyncio.gather(write(one, b"a"), write(other, b"b"), write(one, b"c"), write(other, b"d"))
        seen: list[tuple[int, bytes]] = []
        finished = False
        while not finished:
            finished = writers.done()
            seen += await log_all(one, space, seen[-1][0] if seen else 0)
            await asyncio.sleep(0.001)
        await writers
        assert len(seen) == 60
        assert seen == sorted(seen) == await log_all(other, space)

    async def test_trimming_leaves_a_mark_and_positions_go_on(self, backend: Store, space: str) -> None:
        for data in (b"1", b"", b"3"):
            await backend.commit(space, Commit({}, {}, data))
        await backend.commit(space, Commit({}, {b"unlogged": Record(1)}))
        first, second, third = await log_all(backend, space)
        assert (await backend.read_log(space, first[0], limit=1, budget=PLENTY)).entries == [second]
        await backend.trim_log(space, second[0])
        await backend.trim_log(space, first[0])
        page = await backend.read_log(space, 0, limit=9, budget=PLENTY)
        assert (page.entries, page.head, page.trimmed) == ([third], third[0], second[0])
        await backend.trim_log(space, third[0])
        page = await backend.read_log(space, 0, limit=0, budget=PLENTY)
        assert (page.entries, page.head, page.trimmed) == ([], third[0], third[0])
        await backend.commit(space, Commit({}, {}, b"4"))
        assert [data for _, data in await log_all(backend, space, third[0])] == [b"4"]

    async def test_log_heads_show_what_another_node_appended(self, connect: Connect, space: str) -> None:
        one, other = await connect(), await connect()
        spaces = [f"{space}{n}" for n in range(3)]
        assert await one.log_heads(spaces) == [0, 0, 0]
        for each in (spaces[0], spaces[2], spaces[2]):
            await other.commit(each, Commit({}, {}, b"news"))
        await other.commit(spaces[1], Commit({}, {b"unlogged": Record(1)}))
        first, last = [(await log_all(other, each))[-1][0] for each in spaces[::2]]
        await other.trim_log(spaces[0], first)
        assert await one.log_heads(spaces) == [first, 0, last]

    async def test_drop_removes_one_space_and_no_other(self, backend: Store, space: str) -> None:
        rows = [(b"%04d" % n, Record(1, 0, {"c": "v"})) for n in range(1200)]
        neighbours = [space[:-1], space + "0"]
        for each in (space, *neighbours):
            await backend.commit(each, Commit({}, dict(rows), b"entry"))
        while not await backend.drop(space):
            pass
        assert await backend.drop(space)
        assert await scan_all(backend, space) == []
        assert await log_all(backend, space) == []
        with pytest.raises(Conflict):
            await backend.commit(space, Commit({b"0000": 1}, {b"late": Record(1)}))
        for each in neighbours:
            assert await scan_all(backend, each) == rows
            assert len(await log_all(backend, each)) == 1

    async def test_namespaces_share_nothing(self, connect: Connect, space: str) -> None:
        one, other = await connect(namespace="kit"), await connect(namespace="Kit")
        await one.commit(space, Commit({}, {b"k": Record(1)}, b"entry"))
        assert await scan_all(other, space) == []
        assert await log_all(other, space) == []
        assert await other.drop(space)
        assert await read_all(one, space, [b"k"]) == [Record(1)]

    async def test_data_outlives_the_backend_object(self, connect: Connect, space: str) -> None:
        first = await connect()
        await first.commit(space, Commit({}, {b"k": Record(1, 2, "v")}, b"entry"))
        await first.close()
        second = await connect()
        assert await scan_all(second, space) == [(b"k", Record(1, 2, "v"))]
        assert [data for _, data in await log_all(second, space)] == [b"entry"]

    async def test_a_cancelled_commit_is_whole_or_absent(self, backend: Store, space: str) -> None:
        for n in range(10):
            pair: dict[bytes, Record | None] = {b"a": Record(n + 1), b"b": Record(n + 1)}
            call = asyncio.create_task(backend.commit(space, Commit({b"fence": n}, pair)))
            await asyncio.sleep(n / 2000)
            call.cancel()
            await asyncio.wait([call])
            await backend.commit(space, Commit({}, {b"fence": Record(n + 1)}))
            a, b = await read_all(backend, space, [b"a", b"b"])
            assert a == b

    async def test_the_optional_parts_raise_no_false_alarm(self, connect: Connect, space: str) -> None:
        one = await connect()
        restarts, promotions = one.restarts, await one.promotions()
        other = await connect()
        commits = [Commit({}, {b"%d" % n: Record(1)}, b"entry") for n in range(20)]
        await asyncio.gather(*(node.commit(space, commit) for commit in commits for node in (one, other)))
        assert len(await scan_all(one, space)) == 20
        assert one.restarts == restarts
        assert await one.promotions() == await other.promotions() == promotions
        assert isinstance(await one.free_bytes(), int | None)


@pytest.mark.asyncio
class RestartContract(_Fixtures):
    """A plugin that counts `restarts` must pass these tests too.

    They also need a `restart` fixture: a function that restarts the server.
    """

    @pytest.mark.parametrize("call", ["read", "scan", "read_log", "log_heads"])
    async def test_a_restart_is_counted_before_any_result(
        self, backend: Store, space: str, restart: Callable[[], None], call: str
    ) -> None:
        calls: dict[str, Callable[[], Awaitable[object]]] = {
            "read": lambda: read_all(backend, space, [b"k"]),
            "scan": lambda: scan_all(backend, space),
            "read_log": lambda: log_all(backend, space),
            "log_heads": lambda: backend.log_heads([space]),
        }
        await backend.commit(space, Commit({}, {b"k": Record(1)}, b"entry"))
        expected, restarts = await calls[call](), backend.restarts
        await asyncio.to_thread(restart)
        async with asyncio.timeout(60):
            while True:
                try:
                    assert await calls[call]() == expected
                    break
                except Unavailable:
                    await asyncio.sleep(0.05)
        assert backend.restarts > restarts
