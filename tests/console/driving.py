"""Talking to a running console: over HTTP, and through a browser."""

import json
from dataclasses import dataclass
from http.client import HTTPConnection

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'

FAST_CLOCK = "{ const now = Date.now, began = now(); Date.now = () => began + 4 * (now() - began); }"
"""The page polls by its clock, so this shortens every wait for an update."""


@dataclass
class Answer:
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def fetch(port, method, path, body=None, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


class Console:
    def __init__(self, access, server, thread):
        self.access, self._server, self._thread = access, server, thread
        self.origin = f"http://127.0.0.1:{access.port}"

    def get(self, path, **headers):
        return fetch(self.access.port, "GET", path, **headers)

    def post(self, path, body="{}", **headers):
        headers = {"Authorization": f"Bearer {self.access.token}", **headers}
        return fetch(self.access.port, "POST", path, body, **headers)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


class Visitor:
    def __init__(self, browser, console):
        self.browser, self.console = browser, console
        self.faults, self.requested, self._contexts = [], [], []

    def __call__(self, *route, **options):
        context = self.browser.new_context(**{"locale": "en-GB", **options})
        self._contexts.append(context)
        context.on("request", lambda request: self.requested.append(request.url))
        context.on("weberror", lambda fault: self.faults.append(str(fault.error)))
        context.add_init_script(FAST_CLOCK)
        page = context.new_page()
        page.on("console", self._note)
        page.goto(f"{self.console.access.link}#/{'/'.join(route)}")
        return page

    def _note(self, message):
        # The browser logs every refused call, which the page reports in its own way.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def count(self, operation):
        return sum(url.endswith(f"/api/{operation}") for url in self.requested)

    def close(self):
        for context in self._contexts:
            context.close()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def open_view(page, *route):
    page.evaluate("(hash) => { location.hash = hash; }", f"#/{'/'.join(route)}")


def agree(page, name):
    """Press a button, and then its namesake in the dialog that asks first."""
    press(page, name)
    press(page.locator("dialog"), name)
