"""What survives a restart, what a backend brings back, and what the config file may change."""

import json

from tests.support.processes import adopting, instance_tag
from tests.support.wire import Space, entry, grant, grants, row, schema, tag


def warnings(ads):
    records = [json.loads(line) for line in ads.output().splitlines() if line.startswith("{")]
    return [record["message"] for record in records if record["level"] == "warning"]


def configured(version="1.0", columns="a", rights="CRUD", name="Logs", **values):
    content = grants(grant("Ui.Portal", rights)), schema(version, t=columns)
    return tag("dataspace", *content, name=name, data_type="column", **values)


def stored(ads):
    definition = ads.admin.definition("Logs").ok()
    return definition.all("name", "column"), definition.all("data-crud", "authorization")


def test_an_instance_plugged_into_a_new_ads_brings_its_dataspaces(store, new_ads):
    data = store.instance("data")
    old = new_ads(config=store.instance("system") + data).start()
    table = old.admin.new_space(grants(grant("Ui.Portal", "R")), schema(t="a"), data_type="column", instance_id="data")
    Space(old.admin, table.name, "t").do("put", row("r", {"a": "1"})).ok()
    private = old.admin.new_space(owner="Ui.Portal", instance_id="data")
    private.do("put", entry("k", "v"), owner="Ui.Portal").ok()
    removed = old.admin.new_space(instance_id="data")
    old.admin.remove(removed.name).ok()
    old.stop()

    new = new_ads(config=store.instance("system") + adopting(data.replace('id="data"', 'id="adopted"'))).start()
    portal = new.admin.register("Ui.Portal")
    assert Space(portal, table.name, "t").contents() == {"r": {"a": "1"}}
    assert private.by(portal).contents() == {"k": "v"}
    assert new.admin.admin("get-dataspaces").all("instance-id", "dataspace") == ["adopted"] * 2


def test_an_instance_can_be_unplugged_and_renamed(store, new_ads):
    system, data = store.instance("system"), store.instance("data")
    ads = new_ads(config=system + data).start()
    space = ads.admin.new_space(instance_id="data")
    space.put("k", "v")
    ads.configure(system)
    assert ads.restart().admin.request(space.name).error == ads.admin.create(space.name).error == "Unavailable"
    assert ads.admin.admin("get-dataspaces").all("available", "dataspace") == ["false"]
    ads.configure(system + data.replace('id="data"', 'id="renamed"'))
    assert space.by(ads.restart().admin).contents() == {"k": "v"}


def test_a_revived_dataspace_does_not_take_a_name_that_is_in_use(store, new_ads):
    first, second = store.instance("first"), store.instance("second")
    for instance in (second, first):
        ads = new_ads(config=instance).start()
        ads.admin.create("Same").ok()
        Space(ads.admin, "Same").put("k", "first" if instance is first else "second")
    ads.configure(first + adopting(second))
    assert Space(ads.restart().admin, "Same").contents() == {"k": "first"}
    assert "Same on instance second stays inactive" in ads.output()
    ads.admin.admin("remove", tag("dataspace", name="Same")).ok()
    assert Space(ads.restart().admin, "Same").contents() == {"k": "second"}


def test_a_start_warns_of_dataspaces_that_it_cannot_find(new_ads):
    main, other = (instance_tag(name, "sqlite", {"path": f"{name}.db"}) for name in ("main", "other"))
    ads = new_ads(config=main + other).start()
    ads.admin.create("A", instance_id="other").ok()
    assert warnings(ads.restart()) == []
    for config, cause in ((main, "is not in the config"), (main + other.replace(".db", ".bd"), "no longer holds")):
        ads.configure(config)
        assert f"dataspaces A were on instance other, which {cause}" in warnings(ads.restart())[-1]


def test_the_config_creates_and_then_upgrades(new_ads):
    ads = new_ads(config=configured()).start()
    Space(ads.admin, "Logs", "t").do("put", row("r", {"a": "1"})).ok()
    ads.configure(configured("1.1", "a b", "R"))
    assert stored(ads.restart()) == (["a", "b"], ["0100"])
    assert Space(ads.admin, "Logs", "t").contents() == {"r": {"a": "1"}}
    assert warnings(ads) == []
    ads.stop()
    ads.configure(configured("2.0", "b"))
    assert "drop-data" in ads.refusal()


def test_the_config_does_not_undo_an_admins_change(new_ads):
    ads = new_ads(config=configured()).start()
    ads.admin.authorize("Logs", grant("Ui.Portal")).ok()
    ads.configure(configured("1.1", "a b"))
    assert stored(ads.restart()) == (["a", "b"], [])
    assert warnings(ads)[0].startswith("dataspace Logs differs")
    ads.admin.create("Logs", schema("2.0", t="a b c"), data_type="column").ok()
    assert stored(ads.restart()) == (["a", "b", "c"], [])


def test_the_config_does_not_bring_back_what_an_admin_removed(new_ads):
    ads = new_ads(config=configured()).start()
    ads.admin.remove("Logs").ok()
    assert ads.restart().admin.definition("Logs").error == "NoSuchDataspace"
    assert "an admin removed it" in ads.output()
    ads.admin.create("Logs", data_type="column").ok()
    assert stored(ads.restart()) == ([], [])


def test_the_config_fills_an_instance_that_was_replaced_by_an_empty_one(store, new_ads):
    system = store.instance("system") + configured(instance_id="data")
    ads = new_ads(config=system + store.instance("data")).start()
    ads.configure(system + store.instance("data"))
    assert stored(ads.restart()) == (["a"], ["1111"])
