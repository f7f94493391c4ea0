"""A TCP proxy on loopback that can swallow one of the server's replies."""

import selectors
import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.replies = 0
        """How many round trips there have been."""
        self.cut_at = None
        """The reply in whose place the connection is closed."""
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _relay(self, client):
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._server_port)) as server,
            selectors.DefaultSelector() as selector,
        ):
            for source, sink in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, sink)
            asked = False
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(2**20)):
                        return
                    if key.fileobj is server and asked:
                        with self._lock:
                            self.replies += 1
                            if self.replies == self.cut_at:
                                return
                    asked = key.fileobj is client
                    key.data.sendall(data)
