"""What each operation does to its items."""

from typing import Any

from ads.model.dataspaces import Definition
from ads.model.errors import Damaged, Error, Failure, Refusal
from ads.model.json_values import StoredDocument, lease_id_of, parts_of
from ads.model.limits import VALUE_BYTES
from ads.model.requests import Counter, Item, size_of
from ads.model.results import Outcome
from ads.model.spellings import IS_VALID
from ads.operations.ledger import FULL
from ads.operations.overlay import Overlay
from ads.operations.table import Step
from ads.query.documents import merge_patch, violation
from ads.runtime.offload import is_time_short
from plugdb import Record

ABSENT = Failure(Error.DoesNotExist, "there is no item with this key")
PRESENT = Failure(Error.AlreadyExists, "an item with this key exists")
OTHER_VERSION = Failure(Error.NewerVersion, "the item is at another version")
LEASE_OVER = Failure(Error.NewerVersion, "this lease is over")

UNREAD = Record(0)

COUNTER_DIGITS = 1000
CELL_OVERHEAD = 8


def apply(
    overlay: Overlay,
    step: Step,
    items: list[Item],
    keys: list[bytes],
    definition: Definition,
    room: int,
    *,
    may_pause: bool,
) -> tuple[list[Outcome], int]:
    """The outcomes, and how many failed. Stops early where the overlay has no more room, or a value was not read.

    With `may_pause` it also stops when its time on the event loop is nearly used up.
    """
    name, table, needs_values = step.operation.name, step.table, step.needs_values
    records, writes, now = overlay.records, overlay.writes, overlay.now
    is_get, creates = name == "get", name == "put" or name == "add"
    outcomes, failed = [], 0
    for item, key in zip(items, keys, strict=True):
        stored = records.get(key, UNREAD)
        if overlay.weight >= room or (needs_values and stored is not None and stored.value is None):
            break
        if key in writes:
            stored = writes[key]
        live = None if stored is None or (stored.expires and stored.expires <= now) else stored

        if table and is_get and (unknown := table.check_names(item.value)):
            outcome = Outcome(item.key, failure=unknown)
        elif live is None:
            if item.version or not creates:
                outcome = Outcome(item.key, failure=ABSENT)
            else:
                outcome = _write(overlay, step, item, key, stored, None, definition)
        elif name == "add":
            outcome = Outcome(item.key, failure=PRESENT)
        elif item.version and item.version != live.stamp:
            outcome = Outcome(item.key, live.stamp, failure=OTHER_VERSION)
        elif needs_values and type(live.value) is Damaged and _needs_value(step, item):
            outcome = Outcome(item.key, live.stamp, failure=live.value.failure)
        elif item.lease_id and item.lease_id != lease_id_of(live.value, now):
            outcome = Outcome(item.key, live.stamp, failure=LEASE_OVER)
        elif is_get:
            shown = table.read(live.value, item.value) if table else live.value
            outcome = Outcome(item.key, live.stamp, shown, live.expires)
        elif name == "delete":
            overlay.delete(name, key, live)
            outcome = Outcome(item.key, live.stamp)
        else:
            outcome = _write(overlay, step, item, key, stored, live, definition)
        if outcome.failure is not None:
            failed += 1
        outcomes.append(outcome)
        if may_pause and is_time_short():
            break
    return outcomes, failed


def _needs_value(step: Step, item: Item) -> bool:
    """An operation reads all its items' values if one of them needs its own."""
    name = step.operation.name
    return name == "get" or (name == "set" and step.tag != "entry") or bool(item.counter or item.lease_id)


def _write(
    overlay: Overlay,
    step: Step,
    item: Item,
    key: bytes,
    stored: Record | None,
    live: Record | None,
    definition: Definition,
) -> Outcome:
    name, table = step.operation.name, step.table
    kept = live if name == "set" else None
    value: Any = item.value
    if table is not None:
        value = table.write(value, kept.value if kept else {})
    elif step.tag == "document":
        value = _document(item, kept.value if kept else None, definition, overlay.now)
    elif item.counter is not None:
        value = _count(live.value if live else "0", item.counter)
    if type(value) is str and value.isascii():  # The usual value spares a call.
        size = len(value)
    elif type(value) is Failure:
        return Outcome(item.key, failure=value)
    else:
        size = size_of(value)

    if size > VALUE_BYTES:
        raise Refusal(Error.LimitExceeded, f"with this change a {step.tag} would pass 4 MiB", step.operation.line)
    if overlay.ledger is not None and not overlay.ledger.has_room(overlay, key, len(key) - len(step.prefix) + size):
        return Outcome(item.key, failure=FULL)
    if table is not None:
        size += size_of("".join(value)) + CELL_OVERHEAD * len(value)

    if item.ttl_ms:
        expires = overlay.now + item.ttl_ms
    elif kept is not None:
        expires = kept.expires
    else:
        expires = definition.default_ttl_ms and overlay.now + definition.default_ttl_ms
    version = overlay.first_version(key) if stored is None else stored.stamp + 1
    overlay.store(key, stored, Record(version, expires, value), size, name)
    return Outcome(item.key, version, None if item.counter is None else value)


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
    if lease_end and patched is not None and (lease_id := lease_id_of(patched, now)):
        return [text, attempts, lease_end, lease_id]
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
