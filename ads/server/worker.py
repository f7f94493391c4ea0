"""Runs one serving process, from its start to a clean shutdown."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ads.model.config import Config
from ads.observe.logs import start_logging
from ads.server.acceptor import most_connections, raise_file_limit, serving
from ads.server.address import Address
from ads.server.webhooks import Webhooks
from ads.service.node import Node

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Setup(Struct, frozen=True):
    config: Config
    data_dir: Path
    admin_token: str
    address: Address

    shared_folder: Path | None = None
    """When there are several workers, they share their metrics through this folder."""


def work(setup: Setup, listener: socket.socket, on_ready: Callable[[], None], parent: int | None = None) -> None:
    """Serves until a signal comes, or until the `parent`'s sentinel shows that it has gone."""
    start_logging()
    raise_file_limit()
    run(_serve(setup, listener, on_ready, parent))


async def _serve(setup: Setup, listener: socket.socket, on_ready: Callable[[], None], parent: int | None) -> None:
    # Where connections are few, one service's watches and waiting requests must not take them all.
    waits = min(setup.config.limits.service_waits, most_connections() * 3 // 4)
    config = replace(setup.config, limits=replace(setup.config.limits, service_waits=waits))
    webhooks = Webhooks()
    node = Node(config, setup.data_dir, setup.admin_token, webhooks.post, setup.shared_folder)
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    for each in STOP_SIGNALS:
        signal.signal(each, lambda *_: loop.call_soon_threadsafe(stopping.set))
    if parent is not None:
        loop.add_reader(parent, stopping.set)
    try:
        await node.start()
        # Requests make many short-lived objects and few cycles, so the default pace of collection wastes time.
        gc.freeze()
        gc.set_threshold(20_000)
        # The loop gives up the GIL at every system call, and must not wait long for a thread to hand it back.
        sys.setswitchinterval(0.0005)
        async with serving(node, listener, setup.address.tls()):
            on_ready()
            await stopping.wait()
            if parent is not None:
                loop.remove_reader(parent)
    finally:
        for each in STOP_SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        await node.stop()
        await webhooks.close()
