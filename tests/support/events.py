"""The two ways to hear of changes, as a service would build them: a webhook receiver and a watch client."""

import http.client
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode, urlsplit

from lxml import etree
from standardwebhooks import Webhook

from tests.support.processes import eventually
from tests.support.wire import PARSER_OPTIONS, check_valid, service_tag, tag


def parse(data):
    return etree.fromstring(data, etree.XMLParser(**PARSER_OPTIONS))


def changes_in(*events):
    """Each item as "operation key=value@version", and a gap as "gap"."""
    found = []
    for operation in (child for event in events for child in event):
        found += ["gap"] if operation.tag == "gap" else []
        for item in operation:
            value = ",".join(f"{col.get('cn')}:{col.text}" for col in item) or item.get("value")
            found.append(f"{operation.tag} {item.get('key')}{f'={value}' if value else ''}@{item.get('version')}")
    return found


def listen(*services, operations=(), listener_id="L", **values):
    types = tag("operationTypes", *(tag("opType", name) for name in operations))
    return tag(
        "ADS-listen", types, tag("services-to-contact", *map(service_tag, services)), listener_id=listener_id, **values
    )


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes
    status: int


class Receiver:
    """A registered service with an endpoint. `answer` gives the status for each post."""

    def __init__(self, admin):
        self.posts = []
        self.answer = lambda: 204
        self.most_bytes = float("inf")
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(length := int(self.headers["Content-Length"]))
                if len(body) == length:
                    status = 413 if length > receiver.most_bytes else receiver.answer()
                    receiver.posts.append(post := Post(self.path, dict(self.headers), body, status))
                    self.send_response(post.status)
                    self.send_header("Location", "/elsewhere")
                    self.send_header("Content-Length", "0")
                    self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # A node that is killed cuts its connection.
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}/hook"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.client = admin.register(endpoint=self.endpoint)
        self.service, self.secret = self.client.service, self.client.registration.get("signing-secret")

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def events(self):
        """Those that it took."""
        return [parse(post.body) for post in list(self.posts) if post.status < 300]

    def hears(self, last):
        """Waits for a change, checks every post so far, and gives all changes."""
        eventually(lambda: any(each.startswith(last) for each in changes_in(*self.events)), 60)
        for post in list(self.posts):
            Webhook(self.secret).verify(post.body, post.headers, json_parse=False)
        for event in self.events[:5]:
            check_valid(event, "event")
        return changes_in(*self.events)


class Watcher:
    def __init__(self, client, dataspace, last_id=None, **parameters):
        self._connection = http.client.HTTPConnection(urlsplit(client.url).netloc, timeout=60)
        headers = {"Authorization": f"Bearer {client.token}"} | ({"Last-Event-ID": last_id} if last_id else {})
        self._connection.request("GET", f"/v1/watch?{urlencode({'dataspace': dataspace} | parameters)}", None, headers)
        self.response = self._connection.getresponse()
        self.error = self.cursor = None
        if self.response.status == 200:
            assert self.response.headers["Content-Type"] == "text/event-stream"
            assert self.next()[0] == "ready"
        else:
            check_valid(root := parse(self.response.read()), "response")
            self.error = root.get("error")

    def next(self, check=True):
        """The next event's name and data, or None at the stream's end."""
        fields = {}
        while line := self.response.readline().rstrip(b"\n"):
            name, _, value = line.partition(b": ")
            fields[name.decode()] = value
        if not fields:
            return None
        event = parse(fields["data"])
        if check:
            check_valid(event, "event")
        assert event.get("cursor") == fields["id"].decode() >= (self.cursor or "")
        self.cursor = event.get("cursor")
        return fields["event"].decode(), event

    def take(self, count):
        changes = []
        while len(changes) < count:
            changes += changes_in(self.next()[1])
        return changes

    def rest(self):
        return changes_in(*(event for _, event in iter(self.next, None)))

    def close(self):
        self.response.close()
        self._connection.close()
