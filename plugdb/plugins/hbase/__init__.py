"""HBase, through its Thrift 1 gateway. The namespace is a table."""

from typing import Annotated, Literal

from msgspec import Meta

from plugdb import Settings
from plugdb.blocking import BlockingBackend
from plugdb.plugins.hbase.gateway import Gateway
from plugdb.plugins.hbase.store import HBaseStore

LAYOUT_ROW, LAYOUT_CELL = b"!layout", b"m:layout"


class HBaseSettings(Settings, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 9090
    transport: Literal["buffered", "framed"] = "buffered"
    protocol: Literal["binary", "compact"] = "binary"


class HBaseBackend(BlockingBackend[HBaseSettings]):
    settings_type = HBaseSettings

    def connect(self) -> HBaseStore:
        settings = self.settings
        address = {name: getattr(settings, name) for name in ("host", "port", "transport", "protocol")}
        gateway = Gateway(settings.namespace, address, settings.timeout)
        try:
            gateway.create_table("m", "c")
            gateway.swap(LAYOUT_ROW, LAYOUT_CELL, None, b"%d" % self.layout)
            self.check_layout(int(gateway.get_row(LAYOUT_ROW)[LAYOUT_CELL]))
        except BaseException:
            gateway.close()
            raise
        return HBaseStore(gateway, settings.timeout)
