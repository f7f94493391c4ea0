"""The systems under test. Each runs with its defaults, and is called as an ordinary user with rights."""

import base64
import json
import os
import platform
import re
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks.workloads import KEYS, VALUE
from tests.benchmarks.wrk import need
from tests.support.processes import WITH_KEY, Ads, Process, free_port
from tests.support.wire import Client, grant, grants


@dataclass
class Load:
    url: str
    authorization: str
    bodies: list[str]

    proof: str
    """Text that only a successful reply holds."""


class AdsTarget:
    def __init__(self, ads, **attributes):
        self.ads, self.client = ads, ads.admin.register()
        ads.admin.create("Bench", grants(grant(self.client.service, "CRUD")), **attributes).ok()
        self.client.post("request", self.body("put", KEYS)).ok()

    @staticmethod
    def body(operation, keys):
        if operation == "range":
            content = f'<get><entry-range key="{keys[0]}"/></get>'
        else:
            value = f' value="{VALUE}"' if operation == "put" else ""
            content = f"<{operation}>" + "".join(f'<entry key="{key}"{value}/>' for key in keys) + f"</{operation}>"
        return f'<ADS-request dataspace="Bench">{content}</ADS-request>'

    def load(self, workload):
        bodies = [self.body(workload.operation, keys) for keys in workload.requests()]
        proof = {"put": 'success="true"', "get": VALUE, "range": '/999"'}[workload.operation]
        return Load(f"{self.client.url}/v1/request", f"Bearer {self.client.token}", bodies, proof)


@contextmanager
def ads_target(folder, config=None, workers=None, **attributes):
    ads = Ads(folder, *(["--workers", workers] if workers else []), config=config, env=WITH_KEY)
    try:
        yield AdsTarget(ads.start(), **attributes)
    finally:
        ads.kill()


def memory_mb(process, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000


def fill(entries, count):
    for start in range(0, count, 10_000):
        entries.put_many({f"k{n:07}": VALUE for n in range(start, min(count, start + 10_000))})


def encoded(text):
    return base64.b64encode(text.encode()).decode()


class EtcdTarget:
    def __init__(self, url):
        self.url, self.token = url, None
        for name in ("root", "bench"):
            self.call("auth/user/add", name=name, password=name)
            self.call("auth/role/add", name=name)
            self.call("auth/user/grant", user=name, role=name)
        permission = {"permType": "READWRITE", "key": encoded("key/"), "range_end": encoded("key0")}
        self.call("auth/role/grant", name="bench", perm=permission)
        self.call("auth/enable")
        self.sign_in()
        for start in range(0, len(KEYS), 100):
            self.call("kv/txn", **self.content("put", KEYS[start : start + 100]))

    def sign_in(self):
        self.token = None
        self.token = self.call("auth/authenticate", name="bench", password="bench")["token"]

    def call(self, path, /, **content):
        headers = {"Authorization": self.token} if self.token else {}
        status, _, body = Client(self.url, None).http("POST", f"/v3/{path}", json.dumps(content), headers)
        assert status == 200, body
        return json.loads(body)

    @staticmethod
    def content(operation, keys):
        if operation == "range":
            return {"key": encoded(keys[0]), "range_end": encoded(keys[0][:-1] + "0")}
        items = [{"key": encoded(key)} | ({"value": encoded(VALUE)} if operation == "put" else {}) for key in keys]
        kind = "request_put" if operation == "put" else "request_range"
        return items[0] if len(items) == 1 else {"success": [{kind: item} for item in items]}

    def load(self, workload):
        self.sign_in()
        path = "txn" if workload.items == 100 else "put" if workload.operation == "put" else "range"
        bodies = [json.dumps(self.content(workload.operation, keys)) for keys in workload.requests()]
        proof = {"put": '"revision"', "get": encoded(VALUE), "range": '"count":"1000"'}[workload.operation]
        return Load(f"{self.url}/v3/kv/{path}", self.token, bodies, proof)


@contextmanager
def etcd_target(folder):
    need("etcd", "etcd-server")
    url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    options = {
        "data-dir": folder / "etcd",
        "listen-client-urls": url,
        "advertise-client-urls": url,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
        "quota-backend-bytes": 8 * 2**30,
    }
    arm = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() in ("aarch64", "arm64") else {}
    command = ["etcd", *(f"--{name}={value}" for name, value in options.items())]
    etcd = Process(command, folder / "etcd.log", env=os.environ | arm).launch()
    try:
        etcd.wait_until(lambda: Client(url, None).http("GET", "/health")[0] == 200, ignoring=[OSError])
        yield EtcdTarget(url)
    finally:
        etcd.kill()
