"""Serves the console's files. The pages themselves use the public API, like any client."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable

from aiohttp import web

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


def handlers() -> dict[str, Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]]:
    folder = files("ads") / "console"
    return {
        "/": _redirect,
        "/console": _redirect,
        "/console/": partial(_send, folder / "index.html"),
        **{f"/console/{file.name}": partial(_send, file) for file in folder.iterdir() if _extension(file) in TYPES},
    }


def _extension(file: Traversable) -> str:
    return file.name.rpartition(".")[2]


async def _send(file: Traversable, request: web.BaseRequest) -> web.StreamResponse:
    return web.Response(body=file.read_bytes(), content_type=TYPES[_extension(file)], charset="utf-8", headers=HEADERS)


async def _redirect(request: web.BaseRequest) -> web.StreamResponse:
    return web.Response(status=302, headers={"Location": "console/"})
