import http.client
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support.processes import eventually
from tests.support.wire import Space, entry


def until_killed(step):
    with suppress(OSError, http.client.HTTPException):
        for n in itertools.count():
            step(n)


def test_every_acknowledged_write_and_dataspace_survives_kill_9(store, new_ads):
    ads = new_ads(config=store.instance()).start()
    name = ads.admin.new_space().name
    chance = random.Random(9)
    written, dataspaces = [], []

    def write(n):
        key = f"{chance.random()}"
        Space(ads.admin, name).do("put", entry(f"{key}/a", key), entry(f"{key}/b", key), atomic=True).ok()
        written.append(key)

    def create_and_remove(n):
        space = ads.admin.new_space()
        space.put("k", "v")
        if n % 2:
            ads.admin.remove(space.name).ok()
        else:
            dataspaces.append(space.name)

    for _ in range(3):
        enough = len(written) + 20, len(dataspaces) + 1
        with ThreadPoolExecutor(5) as pool:
            running = [pool.submit(until_killed, step) for step in [write] * 4 + [create_and_remove]]
            try:
                eventually(lambda enough=enough: len(written) > enough[0] and len(dataspaces) > enough[1])
                time.sleep(chance.random() / 10)
            finally:
                ads.kill()
        for each in running:
            each.result()
        ads.start()
        contents = Space(ads.admin, name).contents()
        assert set(written) <= set(contents.values())
        assert contents == {f"{key}/{half}": key for key in contents.values() for half in "ab"}
        assert all(Space(ads.admin, each).contents() == {"k": "v"} for each in dataspaces)
        for listed in ads.admin.admin("get-dataspaces").all("name", "dataspace"):
            Space(ads.admin, listed).get("k")
