"""The rig's dataspaces, and how each data type holds a value. One workload and one set of checks serve them all."""

import json
import zlib

from tests.rig.history import BANKS, DOCUMENTS, JOBS, PRIVATE, PUBLIC, ROWS
from tests.support.wire import columns_of, document, entry, indexes, row, schema, tag

COLORS = ("red", "green", "blue")
BALANCE = "balance"


def color_of(value):
    """The indexed field. It follows from the value, so a check can tell which queries had to show an item."""
    return COLORS[zlib.crc32(value.encode()) % len(COLORS)]


def _fields(value):
    return {"value": value, "color": color_of(value)}


def _value_in(fields):
    """Fields that no single write left come back as a value that nobody wrote."""
    return fields["value"] if fields == _fields(fields.get("value", "")) else repr(fields)


class Entries:
    data_type, item_tag, table, schema = "key-value", "entry", None, ""
    max_bytes = 2**30

    def __init__(self, name, service, is_private=False):
        self.name, self.service, self.is_private = name, service, is_private
        self.is_encrypted = is_private

    def tag(self, *content, **values):
        return tag("dataspace", *content, name=self.name, owner=self.service if self.is_private else None, **values)

    def item(self, step, **values):
        return entry(step.key, step.value, by=step.by, **values)

    def value_of(self, item):
        return item.get("value")

    def size_of(self, value):
        return len(value)


class Rows(Entries):
    data_type, item_tag, table, schema = "column", "row", "items", schema(items="value color*")

    def item(self, step, **values):
        return row(step.key, step.value and _fields(step.value), **values)

    def value_of(self, item):
        return _value_in(columns_of(item)) if len(item) else None

    def size_of(self, value):
        return len(value) + len(color_of(value))

    def literal(self, text):
        return text


class Documents(Entries):
    data_type, item_tag, schema = "document", "document", indexes("color")

    def item(self, step, **values):
        patch = "{}" if step.operation == "set" else None
        return document(step.key, self._text(step.value) if step.value else patch, **values)

    def value_of(self, item):
        return _value_in(json.loads(item.text)) if item.text and not item.get("error") else None

    def size_of(self, value):
        return len(self._text(value))

    def literal(self, text):
        return json.dumps(text)

    def _text(self, value):
        return json.dumps(_fields(value), separators=(",", ":"))


class EntryBank(Entries):
    """It has no quota, whose count of bytes would make transfers between different accounts conflict."""

    max_bytes = None

    def __init__(self, name, service):
        super().__init__(name, service)
        self.is_encrypted = True


class RowBank(Rows):
    schema, max_bytes = schema(items=f"{BALANCE}:integer*"), None

    def item(self, step, min=None, **values):
        cell = tag("col", cn=BALANCE, value=step.value, by=step.by, min=min)
        return tag("row", cell * (step.operation != "get"), key=step.key, **values)

    def value_of(self, item):
        return columns_of(item).get(BALANCE)


class DocumentBank(Documents):
    schema = indexes(BALANCE)

    def item(self, step, **values):
        if step.by is not None:
            return document(step.key, field=BALANCE, by=step.by, **values)
        return document(step.key, step.value and {BALANCE: int(step.value)}, **values)

    def value_of(self, item):
        """The reply to a counter holds the number alone."""
        if item.get("error") or not item.text:
            return item.get("value")
        return str(found[BALANCE] if isinstance(found := json.loads(item.text), dict) else found)


DATASPACES = {
    PUBLIC: Entries("Rig", "Rig.Member"),
    PRIVATE: Entries("Rig", "Rig.Owner", is_private=True),
    ROWS: Rows("RigRows", "Rig.Clerk"),
    DOCUMENTS: Documents("RigDocuments", "Rig.Author"),
    JOBS: Documents("RigJobs", "Rig.Worker"),
    BANKS[0]: EntryBank("EntryBank", "Rig.EntryBank"),
    BANKS[1]: RowBank("RowBank", "Rig.RowBank"),
    BANKS[2]: DocumentBank("DocumentBank", "Rig.DocumentBank"),
}
