import pytest

from plugdb.testkit import BackendContract


class TestEveryStore(BackendContract):
    @pytest.fixture
    def settings(self, store):
        self.plugin = store.plugin
        return store.settings()
