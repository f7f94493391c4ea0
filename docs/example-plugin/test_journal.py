import pytest

from plugdb.testkit import BackendContract


class TestJournal(BackendContract):
    plugin = "journal"

    @pytest.fixture
    def settings(self):
        return {"folder": "journals"}
