import sys

import pytest

from plugdb import Misconfigured
from plugdb.registry import find_plugin


@pytest.mark.parametrize(
    ("plugin", "driver"),
    [("redis", "redis"), ("postgresql", "asyncpg"), ("hbase", "happybase"), ("foundationdb", "fdb")],
)
def test_a_missing_driver_gets_its_install_command(monkeypatch, plugin, driver):
    for name in [name for name in sys.modules if name.startswith(f"plugdb.plugins.{plugin}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(Misconfigured, match=rf"pip install 'ads-dataspaces\[{plugin}\]'"):
        find_plugin(plugin)
