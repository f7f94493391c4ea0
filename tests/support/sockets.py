"""Helpers that speak HTTP on a bare socket, for what no client library would do."""

import socket
from urllib.parse import urlsplit

from tests.support.wire import tag

SMALL_BUFFER_BYTES = 2**16


def connect(server):
    """The receive buffer is small, so that a client that does not read soon holds up its reply."""
    connection = socket.socket()
    connection.settimeout(30)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SMALL_BUFFER_BYTES)
    connection.connect(("127.0.0.1", urlsplit(server.url).port))
    return connection


def http_request(client, path, body="", *headers, version="1.1"):
    first = f"{'POST' if body else 'GET'} {path} HTTP/{version}"
    lines = [first, "Host: x", f"Authorization: Bearer {client.token}", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", body]).encode()


def data_request(space, *operations, headers=(), **values):
    body = tag("ADS-request", *operations, dataspace=space.name, **values)
    return http_request(space.client, "/v1/request", body, *headers)


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(2**16), b""))


def until_seen(connection, wanted):
    received = b""
    while wanted not in received:
        piece = connection.recv(2**16)
        assert piece, received[-1000:]
        received += piece
    return received
