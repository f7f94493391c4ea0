"""Serves the console's files. The pages themselves use the public API, like any client."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable

from ads.server.exchange import Exchange
from ads.server.replies import header_lines

TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types xml"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def handlers() -> dict[str, Callable[[Exchange], Awaitable[None]]]:
    folder = files("ads") / "console"
    return {
        "/": _redirect,
        "/console": _redirect,
        "/console/": partial(_send, folder / "index.html"),
        **{f"/console/{file.name}": partial(_send, file) for file in folder.iterdir() if _extension(file) in TYPES},
    }


def _extension(file: Traversable) -> str:
    return file.name.rpartition(".")[2]


async def _send(file: Traversable, exchange: Exchange) -> None:
    headers = {"Content-Type": f"{TYPES[_extension(file)]}; charset=utf-8", **HEADERS}
    exchange.respond(200, header_lines(headers), file.read_bytes())


async def _redirect(exchange: Exchange) -> None:
    exchange.respond(302, header_lines({"Location": "console/"}), b"")
