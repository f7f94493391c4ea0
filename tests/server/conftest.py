import asyncio
import socket
import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import pytest
import uvloop

from ads.model.limits import Limits
from ads.runtime.resources import ReplyMemory
from ads.server import acceptor
from tests.support.embedded import TOKEN, Embedded
from tests.support.sockets import SMALL_BUFFER_BYTES, connect
from tests.support.wire import Client


@contextmanager
def served_in_thread(folder, limits):
    async def start():
        ads = Embedded(folder, timeout=30, limits=limits)
        await ads.node.start()
        return ads

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(60)

    loop = uvloop.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    ads, listener = run(start()), socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SMALL_BUFFER_BYTES)
    ads.url, ads.memory = f"http://127.0.0.1:{listener.getsockname()[1]}", ReplyMemory(limits)
    ads.admin, ads.folder, serving = Client(ads.url, TOKEN), folder, acceptor.serving(ads.node, listener, None)
    with patch.object(acceptor, "ReplyMemory", return_value=ads.memory):
        run(serving.__aenter__())
    try:
        yield ads
    finally:
        run(serving.__aexit__(None, None, None))
        run(ads.node.stop())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serves a node from a thread of this process, so that a test can break its backend and see its reply memory."""
    monkeypatch.setattr(acceptor, "CHECK_SECONDS", 0.05)
    with ExitStack() as stack:
        yield lambda **limits: stack.enter_context(served_in_thread(tmp_path, Limits(**limits)))


@pytest.fixture
def send():
    """Sends bytes on a new connection, and returns that connection without reading from it."""
    with ExitStack() as stack:

        def send(server, data):
            (connection := stack.enter_context(connect(server))).sendall(data)
            return connection

        yield send
