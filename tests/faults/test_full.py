"""A store with no room refuses writes clearly, goes on serving reads, and recovers."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.stores import redis_says, succeeds
from tests.support.wire import entry, grant, grants

VALUE = "x" * 100_000


def check_full(space):
    reply = space.do("put", entry("more", VALUE))
    assert (reply.error, reply.headers["Retry-After"]) == ("Unavailable", "1") and "is full" in reply.root.text
    assert space.get("kept").get("value") == "v" and "more" not in space.contents()


def test_a_full_disk(new_ads, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    own_disk = ["unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o size=8m none {disk} && exec "$@"', "-"]
    if not shutil.which("unshare") or not succeeds(*own_disk, "true"):
        pytest.skip("this system lets no process mount a small disk of its own")
    ads = new_ads(program=[*own_disk, sys.executable, "-m", "ads"], data_dir=disk / "data").start()
    space = ads.admin.new_space(max_requests_per_second=1000)
    space.put("kept", "v")
    ballast = Path(f"/proc/{ads.process.pid}/root{disk}/ballast")
    with suppress(OSError), ballast.open("wb", 0) as file:
        while file.write(bytes(4096)):
            pass
    check_full(space)
    assert ads.admin.http("GET", "/readyz")[0] == 200
    ballast.unlink()
    space.put("more", VALUE)
    assert space.contents() == {"kept": "v", "more": VALUE} and "Traceback" not in ads.output()


@pytest.mark.stores("redis")
def test_a_full_redis_still_takes_deletes_and_admin_calls(new_ads, store):
    admin = new_ads(config=store.instance()).start().admin
    service = admin.register()
    space, other = admin.new_space(grants(grant(service.service, "R"))), admin.new_space()
    space.put("kept", "v")
    space.fill(20)
    redis_says(store.port, "config", "set", "maxmemory", "1")
    try:
        check_full(space)
        with ThreadPoolExecutor(8) as pool:
            steps = [step for n in range(20) for step in (("delete", entry(f"k{n:07}")), ("put", entry("more", "v")))]
            assert [reply.error for reply in pool.map(lambda it: space.do(*it), steps)] == [None, "Unavailable"] * 20
        admin.authorize(space.name, grant(service.service)).ok()
        assert space.by(service).request().error == "AccessDenied"
        admin.remove(other.name).ok()
    finally:
        redis_says(store.port, "config", "set", "maxmemory", "0")
    space.put("more", VALUE)
    assert space.contents() == {"kept": "v", "more": VALUE}
