"""Serves the console's files, under a policy that lets them load nothing else."""

import hashlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable

from aiohttp import web

TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types xml"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def console_routes() -> dict[str, Callable[[web.BaseRequest], Awaitable[web.Response]]]:
    routes = {path: partial(_file, file) for path, file in _files_in(files("ads") / "console", "/console")}
    return {"/": _to_console, "/console": _to_console, "/console/": routes["/console/index.html"], **routes}


def _files_in(folder: Traversable, path: str) -> Iterator[tuple[str, Traversable]]:
    for each in folder.iterdir():
        if each.is_dir():
            yield from _files_in(each, f"{path}/{each.name}")
        elif _type_of(each):
            yield f"{path}/{each.name}", each


def _type_of(file: Traversable) -> str | None:
    return TYPES.get(file.name.rpartition(".")[2])


async def _to_console(request: web.BaseRequest) -> web.Response:
    return web.Response(status=302, headers={"Location": "console/"})


async def _file(file: Traversable, request: web.BaseRequest) -> web.Response:
    body = file.read_bytes()
    headers = HEADERS | {"ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'}
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, headers=headers, content_type=_type_of(file), charset="utf-8")
