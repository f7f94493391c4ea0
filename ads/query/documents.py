"""Parses, patches and checks documents, here if surely cheap and else in the sandbox. Call it through an Offloader."""

import pickle
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ads.model import counters, json_schemas, json_values, schema_costs
from ads.model.errors import Error, Failure
from ads.model.json_values import SHORT_CHARACTERS, StoredDocument, decode, decoding_seconds
from ads.model.limits import DEEPEST, MIB
from ads.query.fields import MISSING, OPERAND_VALUES, DocumentField, Oversized
from ads.runtime.offload import checkpoint, is_affordable, sandboxed, with_checkpoints
from ads.runtime.sandbox import TooCostly

KEPT_SCHEMAS = 256
KEPT_VALIDATORS = 64
SCHEMA_SECONDS = 1
SECONDS_PER_MIB = 1
PASS_SECONDS = 3e-9
"""Skipping one character of JSON without decoding it takes this long."""

TOO_COSTLY = Failure(Error.LimitExceeded, "checking the document against the JSON Schema takes too much time or memory")


def time_limit(*texts: str) -> float:
    return SCHEMA_SECONDS + SECONDS_PER_MIB * sum(map(len, texts)) / MIB


def checked_object(text: str, depth_limit: int) -> str:
    if is_affordable(2 * decoding_seconds(text)):
        return json_values.checked_object(text, depth_limit)
    return sandboxed(time_limit(text), json_values.checked_object, text, depth_limit)


def merge_patch(text: str, patch: str) -> str:
    passes = min(patch.count("{"), DEEPEST)
    seconds = decoding_seconds(text) + 4 * decoding_seconds(patch) + passes * (len(text) + len(patch)) * PASS_SECONDS
    if is_affordable(seconds):
        return json_values.merge_patch(text, patch)
    return sandboxed(time_limit(text, patch), json_values.merge_patch, text, patch)


def count_field(text: str, field: str, counter: counters.Counter) -> tuple[str, str] | Failure:
    if is_affordable(2 * decoding_seconds(text) + field.count(".") * len(text) * PASS_SECONDS):
        return counters.count_field(text, field, counter)
    return sandboxed(time_limit(text), counters.count_field, text, field, counter)


def fault_in_schema(schema: str) -> str | None:
    try:
        # A check has to compile the schema too, so a schema may use only half of a check's time.
        return sandboxed(time_limit(schema) / 2, json_schemas.fault_in, schema)
    except TooCostly:
        return "it takes too much time or memory to compile"


def violation(schema: str, text: str) -> Failure | None:
    seconds = time_limit(schema, text)
    if (is_valid := _quick_verdict(schema, text)) is None:
        try:
            is_valid = sandboxed(seconds, json_schemas.is_valid, schema, text)
        except TooCostly:
            return TOO_COSTLY
    if is_valid:
        return None
    cause = "finding where takes too much time or memory"
    with suppress(TooCostly):
        cause = sandboxed(seconds, json_schemas.explanation, schema, text)
    return Failure(Error.SchemaViolation, f"the document breaks the JSON Schema: {cause}")


def _quick_verdict(schema: str, text: str) -> bool | None:
    bound = _bound(schema) if len(schema) <= schema_costs.SCHEMA_CHARACTERS else None
    if not is_affordable(decoding_seconds(text) + bound.seconds_for(text) if bound else 0) or not bound:
        return None
    document = json_values.decode_short_numbers(text)
    return None if document is None else _quick_test(schema)(document)


@lru_cache(KEPT_SCHEMAS)
def _bound(schema: str) -> schema_costs.Bound | None:
    with suppress(TooCostly):
        return sandboxed(SCHEMA_SECONDS, schema_costs.bound_of, schema)
    return None


@lru_cache(KEPT_VALIDATORS)
def _quick_test(schema: str) -> Callable[[Any], bool]:
    return schema_costs.linear_validator(schema).is_valid


def outline(names: Collection[str], stored: StoredDocument) -> Any:
    """Decodes at least the named fields of a document. The value of a huge field may be replaced by Oversized."""
    text = stored if isinstance(stored, str) else stored[0]
    if len(text) <= SHORT_CHARACTERS:  # This fast path saves two calls.
        checkpoint()
        return decode(text)
    if is_affordable(decoding_seconds(text)):
        return decode(text)
    fields = sandboxed(time_limit(text), pickled_fields, list(names), text)
    return {name: pickle.loads(value) for name, value in with_checkpoints(fields)}


def pickled_fields(names: list[str], text: str) -> list[tuple[str, bytes]]:
    """Pickles each field separately, so that no single call to unpickle holds the GIL for long."""
    document = decode(text)
    values = [(name, value) for name in names if (value := DocumentField(name).read(document)) is not MISSING]
    return [(name, pickle.dumps(Oversized() if _is_oversized(value) else value)) for name, value in values]


def _is_oversized(value: Any) -> bool:
    count, unseen = 0, [value]
    while unseen:
        if type(each := unseen.pop()) in (list, dict):
            if (count := count + len(each)) > OPERAND_VALUES:
                return True
            unseen += each.values() if type(each) is dict else each
    return False
