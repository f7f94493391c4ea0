"""Packages, their archives, and backups of both."""

import random

from lxml import etree

from ads.model.backup_frames import FrameReader, FrameWriter
from plugdb import pack
from tests.admin.deploy.kit import (
    EXAMPLE,
    FOLDER,
    call,
    cautions,
    files_in,
    manifest,
    may,
    package,
    rights_in,
    space,
    table_space,
    undeploy,
    upload,
)
from tests.support.processes import eventually, instance_tag
from tests.support.stored import stored
from tests.support.wire import schema

LARGE = random.Random(1).randbytes(2**21 + 5)


def tool(service, archives, *content):
    return {"manifest.xml": manifest(service, *content, archives=archives), **archives}


def test_a_package_reaches_every_node_and_comes_back_from_a_backup(new_ads, store, app):
    config = store.instance() + FOLDER
    first = new_ads(config=config).start()
    admin, archives = first.admin, {"app.war": LARGE, "empty.jar": b""}
    upload(admin, "app", tool(app, archives, table_space("D", schema(t="a"), may(app)))).ok()
    call(admin, "deploy", package("app")).ok()
    assert files_in(first.data_dir / "webapps") == archives
    backup = admin.backup()

    target = new_ads(config=FOLDER).start()
    assert target.admin.restore(backup).ok().all("package", "deployment") == ["app@1"]
    eventually(lambda: files_in(target.data_dir / "webapps") == archives)
    assert target.admin.admin("create", table_space("D", schema("2.0", t="a"))).error == "SchemaVersionConflict"
    assert admin.admin("remove-package", package("app")).error == "AlreadyExists"
    call(admin, "undeploy", package("app")).ok()
    admin.admin("remove-package", package("app")).ok()
    assert files_in(first.data_dir / "webapps") == {} and not admin.admin("get-packages").items


def test_each_node_brings_its_own_folder_in_line(new_ads, tmp_path, app):
    shared = instance_tag("main", "sqlite", {"path": tmp_path / "shared.db"})
    bare, node = new_ads(config=shared).start(), new_ads("--workers", "2", config=shared + FOLDER).start()
    folder = node.data_dir / "webapps"
    upload(bare.admin, "app", tool(app, {"a.war": LARGE, "b.war": b"b"})).ok()
    assert b"no deploy-folder" in call(bare.admin, "deploy", package("app")).ok().body
    eventually(lambda: files_in(folder) == {"a.war": LARGE, "b.war": b"b"})
    node.stop()
    upload(bare.admin, "app", tool(app, {"a.war": b"new"})).ok()
    call(bare.admin, "deploy", package("app")).ok()
    (folder / ".ads-incoming").write_bytes(b"left by a crash")
    node.start()
    eventually(lambda: files_in(folder) == {"a.war": b"new"} and not (folder / ".ads-incoming").exists())
    assert "behind" not in node.output() and not (bare.data_dir / "webapps").exists()


def test_files_that_ads_did_not_put_there_are_never_touched(site, boss, app, name):
    theirs, same, edited = (site.webapps / f"{name}-{each}" for each in ("theirs", "same", "edited"))
    upload(boss, name, tool(app, dict.fromkeys((theirs.name, same.name, edited.name), b"ours"))).ok()
    theirs.write_bytes(b"theirs")
    same.write_bytes(b"ours")
    assert call(boss, "deploy", package(name)).error == "AlreadyExists" and theirs.read_bytes() == b"theirs"
    theirs.unlink()
    call(boss, "deploy", package(name)).ok()
    edited.write_bytes(b"edit")
    undeploy(boss, app).ok()
    assert (theirs.exists(), same.read_bytes(), edited.read_bytes()) == (False, b"ours", b"edit")


def test_two_services_share_an_archives_name_only_with_the_same_content(site, boss, app, other, name):
    upload(boss, name, tool(app, {f"{name}.jar": b"one"})).ok()
    call(boss, "deploy", package(name)).ok()
    for content, error in ((b"two", "AlreadyExists"), (b"one", None)):
        upload(boss, name + "2", tool(other, {f"{name}.jar": content})).ok()
        assert call(boss, "deploy", package(name + "2")).error == error
    undeploy(boss, app).ok()
    assert (site.webapps / f"{name}.jar").read_bytes() == b"one"


def test_a_folder_that_cannot_be_used_stops_the_start(new_ads, tmp_path):
    (tmp_path / "file").touch()
    assert "deploy-folder" in new_ads(config=FOLDER.replace("webapps", str(tmp_path / "file" / "apps"))).refusal()


def test_tools_upgrade_together_and_a_dropped_tool_is_undeployed(boss, app, other, name):
    def release(**versions):
        services = {"app": app, "other": other}
        files = {
            f"{key}/manifest.xml": manifest(services[key], table_space(name, schema(it, t="a"), may(services[key])))
            for key, it in versions.items()
        }
        return package(name, upload(boss, name, files).ok().root[0].get("number"))

    call(boss, "deploy", release(app="1.0", other="1.1")).ok()
    assert boss.definition(name).all("version-minor", "schema") == ["1"]
    assert call(boss, "deploy", release(app="1.1", other="2.0")).error == "SchemaVersionConflict"
    call(boss, "deploy", release(app="2.0", other="2.0")).ok()
    assert cautions(call(boss, "deploy", release(app="3.0"))) == ["is undeployed, and stays registered"]
    assert list(rights_in(boss.definition(name))) == [app]
    assert boss.admin("remove-package", package(name)).error == "AlreadyExists"
    assert boss.admin("remove-package", package(name, 1)).all("number", "package") == ["1"]
    shown = boss.admin("get-packages", package(name))
    assert (shown.all("number", "package"), shown.all("version", "uses")) == (["4"], ["3.0"])


def test_tools_that_disagree_block_the_plan(boss, app, other, name):
    files = {f"{n}/manifest.xml": manifest(it, space(name, default_ttl=n)) for n, it in enumerate((app, other), 1)}
    upload(boss, name, files).ok()
    assert "default-ttl" in call(boss, "deploy", package(name)).root.text


def test_the_served_schema_takes_the_example(boss):
    status, _, text = boss.http("GET", "/xsd/package.xsd")
    assert status == 200
    for path in EXAMPLE.glob("*/manifest.xml"):
        etree.XMLSchema(etree.fromstring(text)).assertValid(etree.parse(path))


def holds(ads, content):
    return any(content in pack(record) for records in stored(ads).values() for record in records.values())


def test_a_restore_that_fails_adds_nothing_and_one_that_succeeds_overwrites_no_package(new_ads, app, other):
    source, target = new_ads().start(), new_ads().start()
    upload(source.admin, "app", tool(app, {"a.war": b"from the backup"}, space("D"))).ok()
    call(source.admin, "deploy", package("app")).ok()
    backup = source.admin.backup()
    writer, frames = FrameWriter(), FrameReader().feed(backup)[:-1]
    del frames[[kind for kind, _ in frames].index(b"K")]
    for broken in (backup[:-10], b"".join(writer.frame(*each) for each in frames) + writer.end()):
        assert target.admin.restore(broken).error == "InvalidRequest"
        for function in ("get-packages", "get-deployments", "get-services"):
            assert len(target.admin.admin(function).root) == 0
        assert not holds(target, b"from the backup")
    assert target.admin.restore(backup, dataspace="D").ok().all("name", "package") == []

    upload(target.admin, "app", tool(other, {"a.war": b"uploaded since"})).ok()
    for _ in range(2):
        assert target.admin.restore(backup, replace="true").ok().all("package", "deployment") == ["app@2"]
    assert target.admin.admin("get-packages").all("service", "tool") == [other, app]
    assert holds(target, b"from the backup") and holds(target, b"uploaded since")
    target.admin.admin("remove-package", package("app", 1)).ok()
    assert not holds(target, b"uploaded since")
