"""A plain HTTP client for tests. It checks every reply against the XSDs and the header rules."""

import http.client
import json
import re
import secrets
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from xml.sax.saxutils import escape, quoteattr

import xmlschema
from lxml import etree

ROOT = Path(__file__).parents[2]
PARSER_OPTIONS = {"huge_tree": True}

# From the protocol's table, written out again so that the service's own table is put to the test.
ERRORS = {
    "DoesNotExist": (1, 404),
    "AlreadyExists": (2, 409),
    "NewerVersion": (3, 409),
    "NoSuchDataspace": (4, 404),
    "AccessDenied": (5, 403),
    "TypeMismatch": (6, 409),
    "UnknownOperation": (7, 400),
    "OperationNotSupported": (8, 400),
    "UnknownFatalError": (9, 500),
    "InvalidRequest": (10, 400),
    "Unauthenticated": (11, 401),
    "NoSuchTable": (12, None),
    "SchemaViolation": (13, 409),
    "LimitExceeded": (14, 413),
    "Unavailable": (15, 503),
    "OutcomeUnknown": (16, 504),
    "NotExecuted": (17, None),
    "SchemaVersionConflict": (18, 409),
    "CursorExpired": (19, 410),
    "DeadlineExceeded": (20, 503),
    "QuotaExceeded": (21, None),
    "RateLimited": (22, 429),
}


@cache
def validators(name):
    path = ROOT / "xsd" / f"{name}.xsd"
    return etree.XMLSchema(etree.parse(path)), xmlschema.XMLSchema(path)


def check_valid(root, schema_name):
    quick, second = validators(schema_name)
    assert quick(root), quick.error_log
    if root.xpath("count(//*)") < 300:  # xmlschema is too slow for the largest replies.
        second.validate(root)


def attrs(**values):
    """Attributes from keywords: `_` becomes `-`, and None is left out."""
    return "".join(
        f" {name.replace('_', '-')}={quoteattr(str(value).lower() if isinstance(value, bool) else str(value))}"
        for name, value in values.items()
        if value is not None
    )


def tag(name, /, *content, **values):
    return f"<{name}{attrs(**values)}>{''.join(content)}</{name}>"


def entry(key, value=None, **values):
    return tag("entry", key=key, value=value, **values)


def row(key, columns=None, **values):
    cells = (tag("col", cn=name, value=value) for name, value in (columns or {}).items())
    return tag("row", *cells, key=key, **values)


def document(key, value=None, **values):
    """The value is JSON text, or anything that can be made into it."""
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
    return tag("document", escape(text), key=key, **values)


def indexes(*fields, version="1.0", rules=None):
    """A document dataspace's schema."""
    major, minor = version.split(".")
    content = [tag("index", field=field) for field in fields] + [tag("json-schema", escape(json.dumps(rules)))] * bool(
        rules
    )
    return tag("schema", *content, version_major=major, version_minor=minor)


def grant(service, data=None, schema=None, dataspace=None, **scope):
    category, name = service.split(".")
    rights = {"data_crud": data, "schema_crud": schema, "dataspace_crud": dataspace}
    return tag("authorization", service_category=category, service_name=name, **rights, **scope)


def grants(*each):
    return tag("authorizations", *each)


def service_tag(service, **values):
    category, name = service.split(".")
    return tag("service", category=category, name=name, **values)


def schema(version="1.0", **tables):
    """Tables as `lines="level ms:integer"`; a column's name may end in `*` for an index."""

    def column(text):
        name, _, kind = text.rstrip("*").partition(":")
        return tag("column", name=name, type=kind or None, indexed=text.endswith("*") or None)

    major, minor = version.split(".")
    content = (tag("table", *map(column, columns.split()), name=name) for name, columns in tables.items())
    return tag("schema", *content, schema_id="s", version_major=major, version_minor=minor)


def unique(prefix="D"):
    return prefix + secrets.token_hex(5)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes
    root: etree._Element

    @property
    def error(self):
        return self.root.get("error")

    @property
    def errors(self):
        """Every error in the reply, in document order."""
        return self.root.xpath("//@error")

    @property
    def items(self):
        return self.root.xpath("*/*")

    @property
    def item(self):
        (only,) = self.items
        return only

    def ok(self):
        assert not self.errors, self.body[:2000]
        return self

    def all(self, attribute, element="entry"):
        return [each.get(attribute) for each in self.root.iter(element)]


def columns_of(element):
    return {column.get("cn"): column.text or "" for column in element}


class Client:
    def __init__(self, url, token, tls=None):
        self.url, self.token, self.tls = url, token, tls
        self.service = None
        self.encrypts = False

    def http(self, method, path, body=None, headers=None):
        place = urlsplit(self.url).netloc
        if self.tls:
            connection = http.client.HTTPSConnection(place, timeout=120, context=self.tls)
        else:
            connection = http.client.HTTPConnection(place, timeout=120)
        authorization = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            connection.request(method, path, body, authorization | (headers or {}))
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def post(self, route, body, headers=None):
        status, headers, data = self.http(
            "POST", f"/v1/{route}", body.encode() if isinstance(body, str) else body, headers
        )
        reply = Reply(status, headers, data, etree.fromstring(data, etree.XMLParser(**PARSER_OPTIONS)))
        check_valid(reply.root, "response" if route == "request" else "admin")
        for failed in reply.root.xpath("//*[@error]"):
            assert int(failed.get("error-code")) == ERRORS[failed.get("error")][0]
            assert failed.text and "Traceback" not in failed.text
        assert status == (ERRORS[reply.error][1] if reply.error else 200)
        assert int(headers["ADS-Failures"]) == len(reply.errors)
        assert (headers["FIPA-Performative"] == "failure") == bool(reply.error)
        return reply

    def request(self, dataspace, *operations, idempotency_key=None, **values):
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else None
        return self.post("request", tag("ADS-request", *operations, dataspace=dataspace, **values), headers)

    def transaction(self, *parts, idempotency_key=None, **values):
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else None
        return self.post("request", tag("ADS-transaction", *parts, **values), headers)

    def admin(self, function, *content, **values):
        return self.post("admin", tag("ADS-admin", *content, function=function, **values))

    def create(self, name, *content, data_type="key-value", **values):
        if self.encrypts and values.setdefault("encrypted", True):
            content = [re.sub(' indexed="true"|<index [^>]*></index>', "", each) for each in content]
        return self.admin("create", tag("dataspace", *content, name=name, data_type=data_type, **values))

    def authorize(self, name, *each, **values):
        return self.admin("authorize", tag("dataspace", grants(*each), name=name, **values))

    def remove(self, name, **values):
        return self.admin("remove", tag("dataspace", name=name, **values))

    def definition(self, name, **values):
        return self.admin("get-dataspace-schema", tag("dataspace", name=name, **values))

    def move(self, name, instance_id, **values):
        """Returns once it is there."""
        self.admin("move", tag("dataspace", name=name, instance_id=instance_id, **values)).ok()
        self.await_move(name, instance_id, **values)

    def await_move(self, name, instance_id, **values):
        give_up = time.monotonic() + 120
        while (found := self.definition(name, **values).ok().root[0]).get("instance-id") != instance_id:
            assert found.get("progress") and time.monotonic() < give_up, dict(found.attrib)
            time.sleep(0.02)

    def backup(self, **parameters):
        status, _, body = self.http("GET", f"/v1/backup?{urlencode(parameters)}")
        assert status == 200, body
        return body

    def restore(self, backup, **parameters):
        return self.post(f"restore?{urlencode(parameters)}", backup)

    def register(self, service=None, **values):
        service = service or unique("Test.S")
        reply = self.admin("register-service", service_tag(service, **values)).ok()
        client = Client(self.url, reply.root[0].get("token"), self.tls)
        client.service, client.registration, client.encrypts = service, reply.root[0], self.encrypts
        return client

    def new_space(self, *content, **values):
        name = unique()
        self.create(name, *content, **values).ok()
        return Space(self, name)

    def at(self, server):
        """The same caller on another node."""
        return Client(server.url, self.token, self.tls)


@dataclass
class Space:
    client: Client
    name: str
    table: str | None = None

    def request(self, *operations, **values):
        return self.client.request(self.name, *operations, **values)

    def part(self, operation, *items, **values):
        """This dataspace's part of a transaction."""
        return tag("ADS-request", tag(operation, *items, table=self.table), dataspace=self.name, **values)

    def do(self, operation, *items, **values):
        return self.request(tag(operation, *items, table=self.table), **values)

    def put(self, key, value, **values):
        return self.do("put", entry(key, value, **values)).ok().item

    def get(self, key):
        return self.do("get", row(key) if self.table else entry(key)).item

    def contents(self):
        if self.table:
            return {each.get("key"): columns_of(each) for each in self.do("get", tag("row-range", key="")).ok().item}
        return {each.get("key"): each.get("value") for each in self.do("get", tag("entry-range", key="")).ok().item}

    def fill(self, count, value="v", prefix="k"):
        for start in range(0, count, 20_000):
            self.do("put", *(entry(f"{prefix}{n:07}", value) for n in range(start, min(count, start + 20_000)))).ok()

    def everything(self):
        """Each item as a read shows it, with its version and expiry."""
        kind = self.request().ok().root.get("data-type")
        name = {"key-value": "entry", "column": "row", "document": "document"}[kind]
        found = self.do("get", tag(f"{name}-range", key="")).ok().item
        return {each.get("key"): dict(each.attrib) | {"text": each.text} | columns_of(each) for each in found}

    def by(self, client):
        return Space(client, self.name, self.table)
