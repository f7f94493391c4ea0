"""etcd, with authentication on, called through its HTTP API by an ordinary user."""

import base64
import json
import os
import platform
from contextlib import contextmanager
from functools import cache

from tests.benchmarks.workloads import Data
from tests.benchmarks.wrk import Load, need
from tests.support.processes import Process, free_port
from tests.support.wire import Client

TRANSACTION_ITEMS = 100


def encoded(text):
    return base64.b64encode(text.encode()).decode()


class EtcdTarget:
    """It knows no rows or documents, and no Idempotency-Key, so for those it gets plain values and puts."""

    def __init__(self, url):
        self.url, self.token = url, None
        for name in ("root", "bench"):
            self.call("auth/user/add", name=name, password=name)
            self.call("auth/role/add", name=name)
            self.call("auth/user/grant", user=name, role=name)
        permission = {"permType": "READWRITE", "key": encoded("key/"), "range_end": encoded("key0")}
        self.call("auth/role/grant", name="bench", perm=permission)
        self.call("auth/enable")
        self.requests = cache(self._requests)
        self.stored = None

    def sign_in(self):
        self.token = None
        self.token = self.call("auth/authenticate", name="bench", password="bench")["token"]

    def call(self, path, /, **content):
        headers = {"Authorization": self.token} if self.token else {}
        status, _, body = Client(self.url, None).http("POST", f"/v3/{path}", json.dumps(content), headers)
        assert status == 200, body
        return json.loads(body)

    def store(self, data):
        """Over what an earlier workload left, whose old revisions go as ADS's do."""
        if self.stored != (data := Data(keys=data.keys, value_bytes=data.value_bytes)):
            self.stored = data
            for keys in data.batches(TRANSACTION_ITEMS):
                path, content = self.request("put", keys, data)
                revision = self.call(path, **content)["header"]["revision"]
            self.call("kv/compaction", revision=revision, physical=True)

    @staticmethod
    def request(operation, keys, data=Data()):  # noqa: B008
        if operation == "range":
            return "kv/range", {"key": encoded(keys[0]), "range_end": encoded(keys[0][:-1] + "0")}
        kind, value = ("put", {"value": encoded(data.value)}) if operation == "put" else ("range", {})
        items = [{"key": encoded(key)} | value for key in keys]
        if len(items) == 1:
            return f"kv/{kind}", items[0]
        return "kv/txn", {"success": [{f"request_{kind}": item} for item in items]}

    def _requests(self, workload):
        requests = (self.request(*each, workload.data) for each in workload.requests())
        return [(f"/v3/{path}", json.dumps(content)) for path, content in requests]

    def load(self, workload):
        self.sign_in()
        self.store(workload.data)
        least_bytes = workload.items * (30 if workload.operation == "put" else workload.data.value_bytes)
        proof = '"revision"' if workload.operation == "put" else '"value"'
        return Load(self.url, self.token, self.requests(workload), proof, least_bytes)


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
