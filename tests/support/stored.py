"""Looks into the SQLite file of a service, and tampers with it, behind the service's back."""

import asyncio
from contextlib import closing

import apsw

from plugdb import Commit
from plugdb.plugins.sqlite.storage import Journal
from plugdb.registry import find_plugin
from plugdb.testkit import scan_all


def _with_backend(ads, use):
    async def run():
        backend = find_plugin("sqlite").configure({"path": "main.db"}, ads.data_dir)
        await backend.open()
        try:
            return await use(backend)
        finally:
            await backend.close()

    return asyncio.run(run())


def stored(ads):
    """Every record, by space and key."""
    with closing(apsw.Connection(str(ads.data_dir / "main.db"))) as connection, connection:
        (journal := Journal(lambda: None)).catch_up(connection)
        names = {name for (name,) in connection.execute("SELECT DISTINCT space FROM records")} | set(journal.pending)

    async def scan(backend):
        return {space: dict(await scan_all(backend, space)) for space in sorted(name[len("ads/") :] for name in names)}

    return {space: records for space, records in _with_backend(ads, scan).items() if records}


def overwrite(ads, space, records):
    _with_backend(ads, lambda backend: backend.commit(space, Commit({}, records)))
