"""An instance belongs to one installation, and an installation has one system instance."""

from contextlib import closing

import apsw
import pytest

from tests.support.commands import CommandLine
from tests.support.events import listen
from tests.support.processes import adopting, eventually, instance_tag
from tests.support.stored import stored
from tests.support.wire import Space, entry, grant, grants, tag

SYSTEM = instance_tag("system", "sqlite", {"path": "system.db"})


def with_system(instance_id, *instances):
    return tag("ADS-config", *instances, system_instance=instance_id)


@pytest.mark.stores("sqlite", "redis", "postgresql")
def test_an_instance_is_refused_until_it_is_adopted_and_is_adopted_once(store, new_ads):
    shared = store.instance("shared")
    first = new_ads(config=SYSTEM + adopting(shared)).start()
    space = first.admin.new_space(instance_id="shared")
    space.put("k", "1")

    second = new_ads(config=SYSTEM + shared)
    assert "instance shared belongs to another installation" in second.refusal()
    space.put("k", "2")
    second.configure(SYSTEM + adopting(shared))
    assert space.by(second.start().admin).contents() == {"k": "2"}
    assert space.do("put", entry("k", "3")).error == first.admin.remove(space.name).error == "Unavailable"
    assert "belongs to another installation" in first.output()
    first.admin.new_space().put("own", "still served")

    first.stop()
    owner = first.refusal().split("another installation, ")[1].split(",")[0]
    assert "adopted once" in first.output()
    assert space.by(second.restart().admin).contents() == {"k": "2"}
    first.configure(SYSTEM + adopting(shared, owner))
    assert space.by(first.start().admin).contents() == {"k": "2"}
    second.stop()
    assert "adopted once" in second.refusal()


def test_a_system_instance_that_was_adopted_is_not_won_back(new_ads, tmp_path):
    shared = instance_tag("shared", "sqlite", {"path": tmp_path / "shared.db"})
    first = new_ads(config=adopting(shared)).start()
    space = first.admin.new_space()
    space.by(new_ads(config=SYSTEM + adopting(shared)).start().admin).put("k", "v")
    assert space.request().error == "Unavailable"
    first.stop()
    assert "adopted once" in first.refusal()


def test_a_refused_start_touches_nothing(new_ads):
    first = new_ads(config=SYSTEM + instance_tag("main", "sqlite", {"path": "main.db"})).start()
    first.admin.new_space(instance_id="main").put("k", "v")
    first.stop()
    before = stored(first)
    foreign = instance_tag("main", "sqlite", {"path": first.data_dir / "main.db"})
    assert "whose system instance is system" in new_ads(config=SYSTEM + foreign).refusal()
    assert stored(first) == before


@pytest.mark.parametrize("is_new", [False, True])
def test_the_wrong_system_instance_is_refused_and_the_right_one_named(new_ads, is_new):
    other = instance_tag("other", "sqlite", {"path": "other.db"})
    ads = new_ads(config=SYSTEM + ("" if is_new else other)).start()
    service = ads.admin.register()
    ads.stop()
    ads.configure(with_system("other", adopting(SYSTEM), adopting(other)))
    assert "the system instance is system, not other" in ads.refusal()
    ads.configure(other + SYSTEM)
    assert "the system instance is system, not other" in ads.refusal()
    checked = CommandLine(ads).failure("check", "dataconfig.xml", "--data-dir", ads.data_dir)
    assert "the system instance is system" in checked
    ads.configure(SYSTEM + other)
    service.at(ads.start()).admin("get-dataspaces").ok()


def test_a_check_claims_nothing_and_tells_of_another_owner(new_ads, tmp_path):
    shared = instance_tag("shared", "sqlite", {"path": tmp_path / "shared.db"})
    checker = new_ads(config=SYSTEM).start()
    checker.configure(SYSTEM + shared)
    check = "check", "dataconfig.xml", "--data-dir", checker.data_dir
    CommandLine(checker)(*check)
    owner = new_ads(config=SYSTEM + shared).start()
    assert "shared belongs to another installation" in CommandLine(checker).failure(*check)
    checker.configure(SYSTEM + adopting(shared))
    CommandLine(checker)(*check)
    owner.admin.new_space(instance_id="shared").put("k", "v")


def test_one_store_under_two_spellings_is_refused(new_ads):
    twin = instance_tag("twin", "sqlite", {"path": "./system.db"})
    ads = new_ads(config=SYSTEM + twin)
    # Two instances that create one file at once can find it locked, and the start then goes on without one of them.
    ads.data_dir.mkdir()
    with closing(apsw.Connection(str(ads.data_dir / "system.db"))) as connection:
        connection.pragma("journal_mode", "wal")
    assert "are the same store" in ads.refusal()


def test_a_restore_drill_reaches_nobody_until_it_is_resumed(new_ads, new_receiver, tmp_path):
    production, drill = new_ads().start(), new_ads().start()
    receiver = new_receiver(production.admin)
    listening = grants(grant(receiver.service, "R")), tag("listeners", listen(receiver.service))
    space = production.admin.new_space(*listening)
    CommandLine(production)("backup", file := tmp_path / "all.ads")
    ads = CommandLine(drill)
    listed = ads.json("restore", file, "--check")
    assert [each["name"] for each in listed["dataspaces"]] == [space.name] and listed["services"] == [receiver.service]
    assert listed["time"][:10] in ads("restore", file, "--check")

    assert "`ads resume` starts them" in ads("restore", file)
    space.by(drill.admin).put("drill", "v")
    drill.restart().admin.create(space.name, *listening).ok()
    assert (
        drill.admin.restore(drill.admin.backup(), **{"as": "Copy", "dataspace": space.name}).root.get("paused") is None
    )
    space.put("production", "v")
    assert receiver.hears("put production") == ["put production=v@1"]
    ads = CommandLine(drill)
    assert "1 (paused)" in ads("listener", "list", space.name)
    assert receiver.client.at(drill).admin("resume").error == "AccessDenied"

    assert ads("resume") == f"{space.name}: resumed.\n" and ads("resume") == "Nothing is paused.\n"
    assert [each.split("@")[0] for each in receiver.hears("put drill")[1:]] == ["gap", "put drill=v"]
    assert production.admin.restore(file.read_bytes(), replace="true").ok().root.get("paused") is None
    eventually(lambda: receiver.hears("gap").count("gap") == 2)
    assert Space(production.admin, space.name).contents() == {}
