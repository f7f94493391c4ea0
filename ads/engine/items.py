"""What each operation does to one item."""

from typing import Any

from ads.engine.ledger import FULL
from ads.engine.overlay import Overlay
from ads.engine.plan import Step
from ads.model import limits
from ads.model.column_types import IS_VALID
from ads.model.dataspaces import DOCUMENT, Definition
from ads.model.errors import Error, Failure, Refusal
from ads.model.json_schemas import violation
from ads.model.json_values import StoredDocument, merge_patch, parts_of
from ads.model.requests import Counter, Item, Outcome, size_of
from plugdb import Record

ABSENT = Failure(Error.DoesNotExist, "there is no item with this key")
PRESENT = Failure(Error.AlreadyExists, "an item with this key exists")
OTHER_VERSION = Failure(Error.NewerVersion, "the item is at another version")

COUNTER_DIGITS = 1000
CELL_OVERHEAD = 8


def apply(overlay: Overlay, step: Step, item: Item, key: bytes, definition: Definition) -> Outcome:
    name, table = step.operation.name, step.table
    stored = overlay.stored(key)
    live = stored if stored and not 0 < stored.expires <= overlay.now else None

    if table and name == "get" and (unknown := table.check_names(item.value)):
        return Outcome(item.key, failure=unknown)
    if live is None:
        if item.version or name not in ("add", "put"):
            return Outcome(item.key, failure=ABSENT)
    elif name == "add":
        return Outcome(item.key, failure=PRESENT)
    elif item.version and item.version != live.stamp:
        return Outcome(item.key, live.stamp, failure=OTHER_VERSION)
    elif name == "get":
        shown = table.read(live.value, item.value) if table else live.value
        return Outcome(item.key, live.stamp, shown, live.expires)
    elif name == "delete":
        overlay.delete(name, key, live)
        return Outcome(item.key, live.stamp)

    value: Any = item.value
    if table:
        value = table.write(value, live.value if live and name == "set" else {})
    elif definition.data_type == DOCUMENT:
        value = _document(item, live.value if live and name == "set" else None, definition, overlay.now)
    elif item.counter:
        value = _count(live.value if live else "0", item.counter)
    if type(value) is Failure:
        return Outcome(item.key, failure=value)

    size = size_of(value)
    if size > limits.VALUE_BYTES:
        raise Refusal(Error.LimitExceeded, f"with this change a {step.tag} would pass 4 MiB", step.operation.line)
    if overlay.ledger and not overlay.ledger.has_room(overlay, key, len(key) - len(step.prefix) + size):
        return Outcome(item.key, failure=FULL)
    if table:
        size += sum(size_of(cell) + CELL_OVERHEAD for cell in value)

    if item.ttl_ms:
        expires = overlay.now + item.ttl_ms
    elif live and name == "set":
        expires = live.expires
    else:
        expires = definition.default_ttl_ms and overlay.now + definition.default_ttl_ms
    version = stored.stamp + 1 if stored else overlay.first_version(key)
    overlay.write(name, key, stored, Record(version, expires, value), size)
    return Outcome(item.key, version, value if item.counter else None)


def _document(item: Item, patched: StoredDocument | None, definition: Definition, now: int) -> StoredDocument | Failure:
    text, attempts, lease_end = (item.value, 0, 0) if patched is None else parts_of(patched)
    # Renewing a lease must work even on a document from before the JSON Schema.
    if patched is None or item.value != "{}":
        text = text if patched is None else merge_patch(text, item.value)
        rules = definition.schema and definition.schema.json_schema
        if rules and (failure := violation(rules, text)):
            return failure
    if item.lease_ms is not None:
        lease_end = item.lease_ms and now + item.lease_ms
    return [text, attempts, lease_end] if attempts or lease_end else text


def _count(current: str | bytes, counter: Counter) -> str | Failure:
    if not isinstance(current, str) or len(current) > COUNTER_DIGITS or not IS_VALID["integer"](current):
        return Failure(Error.SchemaViolation, f"the value is not an integer of up to {COUNTER_DIGITS} digits")
    total = int(current) + counter.by
    if counter.minimum is not None and total < counter.minimum:
        return Failure(Error.SchemaViolation, f"the result would be below min, {counter.minimum}")
    if counter.maximum is not None and total > counter.maximum:
        return Failure(Error.SchemaViolation, f"the result would be above max, {counter.maximum}")
    if len(text := str(total)) > COUNTER_DIGITS:
        return Failure(Error.SchemaViolation, f"the result would pass {COUNTER_DIGITS} digits")
    return text
