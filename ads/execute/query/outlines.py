"""Decodes a document for a query or an index. Of one that is costly to decode, only the named fields come back."""

import pickle
from collections.abc import Collection
from typing import Any

from ads.execute.documents import time_limit
from ads.execute.offload.work import checkpoint, is_affordable, sandboxed, with_checkpoints
from ads.execute.query.fields import MISSING, OPERAND_VALUES, DocumentField, Oversized
from ads.model.json_values import SHORT_CHARACTERS, StoredDocument, decode, decoding_seconds


def outline(names: Collection[str], stored: StoredDocument) -> Any:
    """The named fields read the same from it as from the document, except that a huge one is Oversized."""
    text = stored if isinstance(stored, str) else stored[0]
    if len(text) <= SHORT_CHARACTERS:  # The usual document spares two calls.
        checkpoint()
        return decode(text)
    if is_affordable(decoding_seconds(text)):
        return decode(text)
    fields = sandboxed(time_limit(text), pickled_fields, list(names), text)
    return {name: pickle.loads(value) for name, value in with_checkpoints(fields)}


def pickled_fields(names: list[str], text: str) -> list[tuple[str, bytes]]:
    """Each is pickled by itself, so that no one call to unpickle keeps the GIL for long."""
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
