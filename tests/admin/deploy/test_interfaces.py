"""Packages from the command line and in the console."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from ads.client import AsyncClient, InvalidRequest
from tests.admin.deploy.kit import EXAMPLE, FOLDER, manifest, may, space, zipped
from tests.support.browser import chromium, sign_in
from tests.support.commands import CommandLine
from tests.support.wire import grant


def test_from_a_folder_to_deployed_and_back_on_the_command_line(new_ads):
    server = new_ads(config=FOLDER).start()
    ads, folder = CommandLine(server), shutil.copytree(EXAMPLE, server.folder / "My shop (1)")
    (folder / ".git").mkdir()
    (folder / ".git" / "manifest.xml").write_text("not ours")
    plan = ads.json("package", "deploy", folder, "--dry-run")
    assert "nothing was changed" in ads.failure("package", "deploy", folder, typed=b"n\n")
    assert "has changed" in ads.failure("package", "deploy", folder, "--yes", "--digest", "0")
    assert ads.json("package", "list") == []

    done = ads("package", "deploy", folder, "--digest", plan["digest"], typed=b"y\n")
    assert "! listener new-orders" in done and done.count("ads_") == 2 and "My-shop-1@1: deployed" in done
    assert "checkout.html (" in ads("package", "show", "My-shop-1")
    assert "first undeploy" in ads.failure("package", "delete", "My-shop-1", "--yes")
    (folder / "reports" / "manifest.xml").write_text(manifest("Shop.Reports", space("Orders")))
    blocked = ads.run("package", "deploy", folder, "--yes", "--json")
    assert blocked.returncode == 1 and json.loads(blocked.stdout)["blockers"][0]["error"] == "InvalidRequest"

    assert "keeps its data" in ads("package", "undeploy", "My-shop-1", "--yes")
    assert "is deleted" in ads("package", "undeploy", "--service", "Shop.Checkout", typed=b"y\ny\n")
    assert ads.json("package", "delete", "My-shop-1", "--yes") == {"removed": ["My-shop-1@1"]}
    assert server.admin.admin("get-dataspaces").all("name", "dataspace") == ["Orders"]


async def test_the_client_follows_links_but_not_in_circles(site, tmp_path, app, name):
    (folder := tmp_path / name).mkdir()
    (folder / "manifest.xml").write_text(manifest(app, archives=["app.war"]))
    (tmp_path / "built.war").write_text("war")
    (folder / "app.war").symlink_to("../built.war")
    async with AsyncClient(site.url, site.token) as client:
        uploaded = await client.admin.upload_package(folder / "manifest.xml")
        assert (uploaded.label, uploaded.size) == (f"{name}@1", 3)
        (folder / "up").symlink_to("..")
        with pytest.raises(InvalidRequest, match="link to a folder"):
            await client.admin.upload_package(folder)


def test_from_a_zip_to_deployed_and_back_in_the_console(new_ads):
    admin, markup = new_ads().start().admin, "<img src=x onerror=alert(1)>"
    own = space("Own", private=True, delete_on_undeployment=True)
    files = {"manifest.xml": manifest("Ui.App", space("D", may("Ui.Other")), own, archives=[markup]), markup: b"x"}
    admin.create("D").ok()
    with chromium() as browser:
        page, faults = browser.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        sign_in(page, admin)
        dialog = page.get_by_role("dialog")

        def press(name):
            page.get_by_role("button", name=name, exact=True).last.click()

        page.get_by_role("link", name="Packages").click()
        press("Upload a package")
        page.get_by_label("Zip file").set_input_files({"name": "app.zip", "mimeType": "", "buffer": zipped(files)})
        press("Upload")
        press("Inspect app@1")
        expect(dialog).to_contain_text("<ADS-package>")
        press("Close")
        press("Deploy app@1")
        expect(dialog).to_contain_text(markup)
        expect(dialog.locator(".caution")).to_contain_text("another service")
        admin.authorize("D", grant("Ui.Other", "CRUD")).ok()
        press("Deploy")
        expect(dialog.get_by_role("alert")).to_contain_text("plan has changed")
        expect(dialog).to_contain_text("in place of data CRUD")
        press("Deploy")
        assert page.get_by_label("Token of Ui.App").input_value().startswith("ads_")
        press("Close")

        press("Undeploy app@1")
        page.get_by_label("Also delete Ui.App/Own").check()
        expect(dialog).to_contain_text("is deleted with all its data")
        press("Undeploy")
        press("Delete app@1")
        press("Delete")
        expect(page.get_by_text("None.")).to_have_count(2)
    assert not faults and admin.admin("get-dataspaces").all("name", "dataspace") == ["D"]
