"""A person at the console, and the network between them and ADS."""

from contextlib import contextmanager, suppress

from playwright.sync_api import Error, expect


class User:
    def __init__(self, page, url):
        self.page, self.url, self.faults, self.sent = page, url, [], []
        self.dialog, self.alert = page.get_by_role("dialog"), page.get_by_role("alert")
        self.rows = page.locator("main tbody tr")
        page.set_default_timeout(20_000)
        page.on("pageerror", self.faults.append)
        page.on("console", lambda it: "Failed to load resource" in it.text or self.faults.append(it.text))
        page.on("request", self._note)

    def _note(self, request):
        if not request.url.startswith(self.url):
            self.faults.append(request.url)
        self.sent.append((request.post_data_buffer or b"").decode(errors="replace"))

    def sign_in(self, token):
        self.page.goto(self.url)
        self.fill("Token", f" {token} ")
        self.page.keyboard.press("Enter")
        self.page.get_by_role("navigation", name="Pages").wait_for()
        return self

    def visit(self, place):
        self.page.goto(f"{self.url}/console/#{place}")

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).last.click()

    def open_tab(self, name):
        """The menu has links of the same names, which `follow` would take while the dataspace is still loading."""
        tabs = self.page.get_by_role("navigation", name="Views of the dataspace")
        tabs.get_by_role("link", name=name, exact=True).click()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).last.click()

    def submit(self, name):
        self.press(name)
        expect(self.dialog).to_have_count(0)

    def field(self, label):
        return self.page.get_by_label(label, exact=True).last

    def fill(self, label, text):
        self.field(label).fill(text)

    def row(self, text):
        return self.rows.filter(has_text=text)

    def conflict(self):
        """The cells of the dialog's comparison, row by row."""
        expect(self.alert).to_contain_text("Someone else has changed this")
        return [row.locator("td").all_inner_texts() for row in self.dialog.locator("tbody tr").all()]

    def expect_error_on(self, label, words):
        expect(self.field(label)).to_have_attribute("aria-invalid", "true")
        expect(self.field(label)).to_have_accessible_description(words)
        assert not any(each in self.alert.inner_text() for each in ("line 1", "Element", "attribute", "-crud"))

    def last_sent(self, text):
        return next(body for body in reversed(self.sent) if text in body)

    @contextmanager
    def _intercepting(self, text, handle):
        def choose(route):
            return handle(route) if text in (route.request.post_data or "") else route.fallback()

        self.page.route("**/v1/*", choose)
        yield
        self.page.unroute("**/v1/*", choose)

    @contextmanager
    def slow(self, text):
        """Holds back the requests that hold the text, until the block ends."""
        held = []
        with self._intercepting(text, lambda route: held.append(route)):
            yield
            for route in held:
                with suppress(Error):  # The page may have called the request off.
                    route.continue_()

    def cut(self, text, *, after_delivery=False):
        """Breaks the connection of the requests that hold the text."""

        def handle(route):
            if after_delivery:
                route.fetch()
            route.abort()

        return self._intercepting(text, handle)
