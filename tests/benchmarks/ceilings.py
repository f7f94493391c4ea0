"""Servers that validate, version and log nothing: Webdis on a durable Redis, and aiohttp echoing the request."""

import json
import sys
from contextlib import contextmanager
from functools import cache
from urllib.parse import quote

from tests.benchmarks.targets import AdsTarget
from tests.benchmarks.workloads import Data
from tests.benchmarks.wrk import Load, need
from tests.support.processes import Process, free_port, is_listening
from tests.support.stores import running
from tests.support.wire import Client

ECHO = """
import sys, uvloop
from aiohttp import web

async def echo(request):
    return web.Response(body=await request.read())

app = web.Application()
app.router.add_post("/", echo)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
"""


class Webdis:
    def __init__(self, url):
        self.url, self.load = url, cache(self._load)
        for keys in Data().batches(100):
            assert b'"OK"' in Client(url, None).http("POST", "/", self.body("put", keys))[2]

    @staticmethod
    def body(operation, keys):
        value = f"/{Data().value}" * (operation == "put")
        return ("MSET" if value else "MGET") + "".join(f"/{quote(key, safe='')}{value}" for key in keys)

    def _load(self, workload):
        requests = [("/", self.body(*each)) for each in workload.requests()]
        if workload.operation == "put":
            return Load(self.url, "none", requests, '"OK"')
        return Load(self.url, "none", requests, Data().value, workload.items * Data().value_bytes)


class Echo:
    def __init__(self, url):
        self.url, self.load = url, cache(self._load)

    def _load(self, workload):
        return Load(self.url, "none", [("/", AdsTarget.body(*each)) for each in workload.requests()], "</ADS-request>")


@contextmanager
def _serving(command, log, port):
    server = Process(command, log, cwd=log.parent).launch()
    try:
        server.wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()


@contextmanager
def webdis_target(folder):
    need("webdis", "webdis")
    with running("redis", folder) as redis:
        port, config = free_port(), folder / "webdis.json"
        places = {"redis_host": "127.0.0.1", "redis_port": redis.port, "http_host": "127.0.0.1", "http_port": port}
        config.write_text(json.dumps(places | {"threads": 2, "daemonize": False, "verbosity": 0}))
        with _serving(["webdis", config], folder / "webdis.out", port) as url:
            yield Webdis(url)


@contextmanager
def echo_target(folder):
    with _serving([sys.executable, "-c", ECHO, port := free_port()], folder / "echo.log", port) as url:
        yield Echo(url)
