"""Backup and restore."""

import gzip
import random
import zlib
from pathlib import Path

import pytest
from hypothesis import given, strategies

from ads.model.backup_frames import FrameReader, FrameWriter
from ads.model.errors import Refusal
from tests.support.events import listen
from tests.support.load import meanwhile
from tests.support.processes import WITH_KEY, eventually, instance_tag
from tests.support.stored import stored
from tests.support.wire import Space, document, entry, grant, grants, indexes, row, schema, tag, unique


def unversioned(space):
    return {key: each | {"version": None} for key, each in space.everything().items()}


def frames_of(data):
    reader = FrameReader()
    found = reader.feed(data)
    reader.close()
    return found


def test_an_installation_comes_back_on_any_backend(new_ads, store):
    source = new_ads(env=WITH_KEY).start().admin
    service = source.register(dataspace_crud="CR")
    entries = service.new_space(private=True, max_bytes=10**8, encrypted=True)
    entries.fill(2500)
    entries.do("put", entry("bytes", "AP8=", encoding="base64", ttl=1000), entry("big", "x" * 2**22)).ok()
    rights = grants(grant(service.service, "CRUD"))
    rows = Space(service, source.new_space(rights, schema(t="a* n:integer"), data_type="column").name, "t")
    rows.do("put", row("r", {"a": "x", "n": "+07"}), row("empty"), row("s", {"a": "y"})).ok()
    documents = source.new_space(rights, indexes("a"), data_type="document").by(service)
    documents.do("put", document("d", '{"a": 1.10}')).ok()
    backup = source.backup()

    target = new_ads(config=store.instance("elsewhere"), env=WITH_KEY).start()
    reply = target.admin.restore(backup).ok()
    assert reply.all("instance-id", "dataspace") == ["elsewhere"] * 3 and len(reply.all("name", "service")) == 1
    for space in (entries, rows, documents):
        moved = space.by(service.at(target))
        assert unversioned(moved) == unversioned(space)
    usage = [each.definition(entries.name).root[0].get("used-bytes") for each in (service, service.at(target))]
    assert usage[0] == usage[1]
    assert rows.by(service.at(target)).do("query", tag("match", '{"a": "x"}')).root[0].get("examined") == "1"
    assert len(frames_of(target.admin.backup())) >= 10


def test_no_old_version_or_cursor_matches_after_a_restore(admin, watch, new_receiver):
    receiver = new_receiver(admin)
    space = admin.new_space(grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service)))
    space.put("k", "then")
    backup = admin.backup(dataspace=space.name)
    assert admin.restore(backup).error == "AlreadyExists"
    for _ in range(2):
        watcher = watch(space)
        seen = [int(space.put(key, "later").get("version")) for key in ("k", "k", "new")]
        assert admin.restore(backup, replace="true").ok().all("action", "dataspace") == ["updated"]
        assert space.contents() == {"k": "then"}
        assert min(int(space.get("k").get("version")), int(space.put("new", "v").get("version"))) > max(seen)
        watcher.rest()
        assert watch(space, after=watcher.cursor).error == "CursorExpired"
    space.put("last", "v")
    heard = receiver.hears("put last")
    assert heard[-3] == "gap" and heard[-2].startswith("put new=v")


def test_a_backup_under_writes_holds_one_moment(new_ads):
    two = instance_tag("main", "sqlite", {"path": "a.db"}) + instance_tag("other", "sqlite", {"path": "b.db"})
    admin = new_ads("--workers", "2", config=two).start().admin
    admin.create("A").ok()
    admin.create("B", instance_id="other").ok()
    first, second = Space(admin, "A"), Space(admin, "B")
    for space in (first, second):
        space.fill(15_000, "0")

    def transfer(n):
        keys = random.Random(n).sample(range(15_000), 2)
        first.do("set", entry(f"k{keys[0]:07}", by=n), entry(f"k{keys[1]:07}", by=-n), atomic=True).ok()

    def in_turn(n):
        second.put("turn", str(n))
        first.put("turn", str(n))

    in_turn(0)
    with meanwhile(transfer, transfer, in_turn):
        backups = [admin.backup() for _ in range(3)]
    assert any(kind == b"C" for backup in backups for kind, _ in frames_of(backup))
    for backup in backups:
        admin.restore(backup, replace=1).ok()
        balances = first.contents()
        assert int(second.get("turn").get("value")) - int(balances.pop("turn")) in (0, 1)
        assert sum(map(int, balances.values())) == 0 and len(balances) == 15_000


def test_a_cut_or_damaged_file_changes_nothing(new_ads):
    ads = new_ads().start()
    admin, service = ads.admin, ads.admin.register()
    space = admin.new_space()
    space.fill(5000)
    good = admin.backup()
    space.put("since", "v")
    admin.admin("remove-service", tag("service", category="Test", name=service.service[5:])).ok()
    _, last_items, *_ = [at for at in range(len(good) - 9) if good[at] == ord("I") and is_frame(good, at)][::-1]
    chance = random.Random(6)
    bad = [good[:length] for length in (0, 5, 13, last_items, len(good) - 41, len(good) - 1)]
    bad += [good + b"\n", gzip.compress(good), good.replace(b"\n", b"\r\n"), good.replace(b"backup 1", b"backup 2")]
    bad += [good[:last_items] + good[last_items + 9 + int.from_bytes(good[last_items + 1 : last_items + 5]) :]]
    bad += [good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :] for at in chance.sample(range(len(good)), 10)]
    messages = []
    for data in bad:
        reply = admin.restore(data, replace=1)
        assert reply.error == "InvalidRequest"
        messages.append(reply.root.text)
    for cause in ("is empty", "cut short", "unpack it first", "format 2", "follows its end", "digest", "is damaged"):
        assert any(cause in message for message in messages), cause
    assert len(space.contents()) == 5001 and not admin.admin("get-services").all("name", "service")
    eventually(lambda: stored_spaces(ads) == 1)


def is_frame(data, at):
    length = int.from_bytes(data[at + 1 : at + 5])
    return 0 < length < len(data) and zlib.crc32(data[at + 9 : at + 9 + length]) == int.from_bytes(
        data[at + 5 : at + 9]
    )


def stored_spaces(ads):
    return len(stored(ads)) - 1


def test_one_dataspace_can_be_picked_and_renamed(new_ads):
    admin = new_ads().start().admin
    service = admin.register()
    space = admin.new_space(grants(grant(service.service, "R")), tag("listeners", listen(service.service)))
    space.put("k", "v")
    admin.new_space()
    backup, name = admin.backup(), unique()
    admin.admin("revoke-token", tag("service", category="Test", name=service.service[5:], all=True)).ok()
    assert admin.restore(backup, **{"as": name}).error == "InvalidRequest"
    assert admin.restore(backup, dataspace=space.name, **{"as": "a/b"}).error == "InvalidRequest"
    assert admin.restore(backup, dataspace="Absent").error == "DoesNotExist"
    assert admin.restore(backup, replace=1, **{"instance-id": "nowhere"}).error == "DoesNotExist"
    copy = admin.restore(backup, dataspace=space.name, **{"as": name}).ok()
    assert Space(admin, name).contents() == {"k": "v"} and not copy.all("listener-id", "ADS-listen")
    admin.restore(backup, replace=1).ok()
    assert space.by(service).request().error == "Unauthenticated"


def test_only_the_admin_backs_up_and_restores(new_ads):
    ads = new_ads().start()
    service = ads.admin.register(dataspace_crud="CRUD")
    name = service.new_space(private=True).name
    assert service.http("GET", f"/v1/backup?dataspace={name}")[0] == 403
    assert service.restore(ads.admin.backup(dataspace=name, owner=service.service), replace=1).error == "AccessDenied"
    assert '"function":"backup","result":"ok"' in (ads.data_dir / "audit.log").read_text()


@given(strategies.lists(strategies.binary(max_size=40), max_size=5), strategies.data())
def test_frames_survive_any_chunking_and_no_change_goes_unseen(payloads, data):
    writer = FrameWriter()
    whole = b"".join(writer.frame(b"I", payload) for payload in payloads) + writer.end()
    at, reader = data.draw(strategies.integers(0, len(whole) - 1)), FrameReader()
    assert [payload for _, payload in reader.feed(whole[:at]) + reader.feed(whole[at:])][:-1] == payloads
    reader.close()
    for wrong in (
        whole[:at],
        whole[:at] + bytes([whole[at] ^ data.draw(strategies.integers(2, 255))]) + whole[at + 1 :],
    ):
        with pytest.raises(Refusal):
            frames_of(wrong)


def test_a_backup_in_format_1_is_restored_whole(new_ads):
    admin = new_ads(env=WITH_KEY).start().admin
    reply = admin.restore(Path(__file__).with_name("format-1.ads").read_bytes()).ok()
    assert reply.all("name", "service")[-1] == "Portal"
    assert Space(admin, "Entries").contents() == {"bytes": "AP8=", "text": "é"}
    assert Space(admin, "Rows", "t").do("query", tag("match", '{"a": "x"}')).all("key", "row") == ["r"]
    leased = Space(admin, "Jobs").do("get", document("j")).item
    assert (leased.text, leased.get("attempts")) == ('{"n": 1.10}', "1")
    assert admin.definition("Entries").all("data-crud", "authorization") == ["0100"]
