"""Real Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.stores import missing

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        missing("Chromium", "On Debian: apt-get install chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        yield browser


def sign_in(page, client):
    page.goto(client.url)
    page.get_by_label("Token").fill(f" {client.token} ")
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="Overview").wait_for()
