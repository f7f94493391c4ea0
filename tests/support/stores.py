"""The stores that the suites run on. This is the only place that tells one from another."""

from tests.support.processes import instance_tag
from tests.support.wire import unique


class Store:
    plugin: str

    def __init__(self, folder):
        self.folder = folder

    def start(self):
        pass

    def stop(self):
        pass

    def settings(self):
        raise NotImplementedError

    def instance(self, instance_id="main", **changed):
        """A `database-instance` element for a new, empty installation."""
        return instance_tag(instance_id, self.plugin, self.settings() | {"namespace": unique("t")} | changed)


class SQLite(Store):
    plugin = "sqlite"

    def settings(self):
        return {"path": str(self.folder / "store.db")}


STORES = {"sqlite": SQLite}
