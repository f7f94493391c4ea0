"""An HTTP proxy that follows a script, and a way to write one test for both clients."""

import inspect
import selectors
import socket
import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

LINGER_BYTES = 2**21
"""The proxy reads no more of a body, and so resets the connection of a larger one."""


async def settled(result):
    return await result if inspect.isawaitable(result) else result


async def next_of(stream):
    return next(stream) if stream._blocks else await anext(stream)


class Answer(NamedTuple):
    """What the proxy says in ADS's place."""

    status: int
    headers: dict = {}
    after_forwarding: bool = False
    body: bytes = b"<html><body><hr>proxy</body></html>"


class HttpProxy(ThreadingHTTPServer):
    """Serves as a forward or a reverse proxy. Whatever host is asked for, it calls the one port on loopback."""

    def __init__(self, service_url, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = "127.0.0.1", urlsplit(service_url).port
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script, self.seen, self.body_limit = [], [], 2**30

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _next_answer(self):
        self.server.seen.append((self.command, self.path, self.headers))
        return self.server.script.pop(0) if self.server.script else None

    def _say(self, answer):
        self.send_response(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def do_POST(self):
        answer, size = self._next_answer(), int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(min(size, LINGER_BYTES))
        if size > self.server.body_limit:
            answer = Answer(413)
        if answer and not answer.after_forwarding:
            return self._say(answer)
        with closing(HTTPConnection(*self.server.target)) as service, suppress(OSError):
            path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
            service.request(self.command, path, body, dict(self.headers))
            reply = service.getresponse()
            self._say(answer or Answer(reply.status, body=b""))
            while not answer and (piece := reply.read1()):
                self.wfile.write(piece)
        return None

    do_GET = do_POST

    def do_CONNECT(self):
        if answer := self._next_answer():
            return self._say(answer)
        self._say(Answer(200, body=b""))
        with socket.create_connection(self.server.target) as service, selectors.DefaultSelector() as ends:
            ends.register(service, selectors.EVENT_READ, self.connection)
            ends.register(self.connection, selectors.EVENT_READ, service)
            with suppress(OSError):
                while data := (end := ends.select()[0][0]).fileobj.recv(2**16):
                    end.data.sendall(data)
        return None
