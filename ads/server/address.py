"""Binds the address that the service listens on, and refuses one that would expose tokens."""

import ipaddress
import socket
import ssl
from pathlib import Path

from msgspec import Struct

from ads.model.errors import StartError


class Address(Struct, frozen=True):
    host: str
    port: int
    tls_cert: Path | None
    tls_key: Path | None
    behind_proxy: bool

    def tls(self) -> ssl.SSLContext | None:
        if not self.tls_cert and not self.tls_key:
            return None
        if not self.tls_cert or not self.tls_key:
            raise StartError("--tls-cert and --tls-key go together")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise StartError(f"cannot use {self.tls_cert} with the key {self.tls_key}: {error}") from None
        return context

    def url(self, port: int) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{'https' if self.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    def bind(self, workers: int) -> list[socket.socket]:
        """Returns one socket for each worker. The kernel spreads the connections over them."""
        try:
            # IPv4 is preferred, because a name such as localhost often has an IPv6 address that is switched off.
            family, *_, place = min(socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM))
            if not (self.tls() or self.behind_proxy or ipaddress.ip_address(place[0]).is_loopback):
                raise StartError(
                    f"{self.host} is not loopback, so tokens would cross the network in the clear; "
                    "give --tls-cert and --tls-key, or --behind-proxy if a proxy in front does TLS"
                )
            # Binding without port sharing first makes sure that no other service is on the port.
            first = socket.create_server(place, family=family)
            if workers == 1:
                return [first]
            with first:
                place = first.getsockname()
            return [socket.create_server(place, family=family, reuse_port=True) for _ in range(workers)]
        except (OSError, UnicodeError) as error:
            raise StartError(f"cannot listen on {self.host}:{self.port}: {error}") from None
