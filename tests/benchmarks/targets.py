"""ADS as the system under test. It runs with its defaults, and is called by an ordinary service with rights."""

import re
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.benchmarks.workloads import Data
from tests.benchmarks.wrk import Load
from tests.support.processes import WITH_KEY, Ads
from tests.support.wire import Space, grant, grants, schema

DATA_TYPES = {"entry": "key-value", "row": "column", "document": "document"}


def load_by(client, bodies, proof, *further):
    return Load(client.url, f"Bearer {client.token}", [("/v1/request", body) for body in bodies], proof, *further)


def content_of(data):
    """What follows the key of an item that is written. Rows and documents have four fields of as many bytes in all."""
    fields = {"level": "WARN", "host": data.value[:12], "ms": 1234, "text": data.value[:80]}
    if data.tag == "row":
        return ">" + "".join(f'<col cn="{name}">{value}</col>' for name, value in fields.items()) + "</row>"
    return f">{fields}</document>".replace("'", '"') if data.tag == "document" else f' value="{data.value}"/>'


class AdsTarget:
    def __init__(self, ads, **attributes):
        self.ads, self.client, self.attributes = ads, ads.admin.register(), attributes
        self.load = cache(self._load)
        self.stored = set()
        self.store(Data())

    def create(self, name, content="", table=None, **attributes):
        """A new dataspace, as the service calls it."""
        rights = grants(grant(self.client.service, "CRUD"))
        self.ads.admin.create(name, rights, content, **self.attributes, **attributes).ok()
        return Space(self.client, name, table)

    def store(self, data):
        if data not in self.stored:
            self.stored.add(data)
            content = schema(t="level host ms:integer text") * (data.tag == "row")
            self.create(name_of(data), content, data_type=DATA_TYPES[data.tag])
            for keys in data.batches(10_000):
                status, headers, _ = self.client.http("POST", "/v1/request", self.body("put", keys, data))
                assert (status, headers["ADS-Failures"]) == (200, "0")

    @staticmethod
    def body(operation, keys, data=Data(), manner=""):  # noqa: B008
        if operation == "range":
            content = f'<get><entry-range key="{keys[0]}"/></get>'
        else:
            rest, table = content_of(data) if operation == "put" else "/>", ' table="t"' * (data.tag == "row")
            items = "".join(f'<{data.tag} key="{key}"{rest}' for key in keys)
            content = f"<{operation}{table}>{items}</{operation}>"
        atomic = ' atomic="true"' * (manner == "atomic")
        return f'<ADS-request dataspace="{name_of(data)}"{atomic}>{content}</ADS-request>'

    def _load(self, workload):
        self.store(workload.data)
        bodies = [self.body(*request, workload.data, workload.manner) for request in workload.requests()]
        least_bytes = workload.items * (40 if workload.operation == "put" else workload.data.value_bytes)
        return load_by(self.client, bodies, ' version="', least_bytes, workload.manner == "idempotent")


def name_of(data):
    return "Bench" if data == Data() else f"{data.tag}-{data.keys}-{data.value_bytes}"


@contextmanager
def ads_target(folder, config=None, workers=None, release=None, **attributes):
    code = {"program": [release.program], "env": WITH_KEY | release.env} if release else {"env": WITH_KEY}
    ads = Ads(folder, *(["--workers", workers] if workers else []), config=config, **code)
    try:
        yield AdsTarget(ads.start(), **attributes)
    finally:
        ads.kill()


def memory_mb(process, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000
