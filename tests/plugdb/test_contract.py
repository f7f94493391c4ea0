import pytest

from plugdb.testkit import BackendContract, RestartContract


class TestEveryStore(BackendContract):
    @pytest.fixture
    def settings(self, store):
        self.plugin = store.plugin
        return store.settings()


@pytest.mark.stores("sqlite", "redis", "postgresql")
class TestRestarts(RestartContract):
    @pytest.fixture
    def settings(self, store):
        self.plugin = store.plugin
        return store.settings()

    @pytest.fixture
    def restart(self, store):
        return lambda: store.go_back_to(store.take_copy())
