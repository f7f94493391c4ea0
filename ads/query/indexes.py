"""The keys of index entries, and the stretches of them that hold every match of a condition.

A value's head is short and keeps the order of values, but different ones may share it. So an index only
narrows a search: each item that it names is still tested.
"""

import hashlib
import struct
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct

from ads.model.dataspaces import Index
from ads.model.requests import Comparison, Condition
from ads.query import instants
from ads.query.fields import NUMBERS, RANKS, DocumentField, Field
from ads.runtime.offload import with_checkpoints
from ads.storage import layout

TEXT_BYTES = 64
FLOAT, BITS = struct.Struct(">d"), struct.Struct(">Q")
SIGN = 1 << 63


class Span(Struct, frozen=True):
    start: bytes
    stop: bytes

    is_one_value: bool = False
    """Then `start` is followed by the items' keys, and so they come in order."""


Source = list[Span]


def index_prefix(index: Index) -> bytes:
    return layout.INDEXES + index.number.to_bytes(4)


def head(value: Any) -> tuple[bytes, bytes] | None:
    """The part that keeps order, and if other values share that, a part to tell them apart."""
    kind = type(value)
    rank = bytes([RANKS[kind]])
    if kind is str:
        whole = value.encode()
        if (cut := _cut(whole)) == whole:
            return rank + cut + b"\0\0", b""
        return rank + cut + b"\0\1", hashlib.blake2b(whole, digest_size=8).digest()
    if kind in NUMBERS:
        near = (float(value) if -SIGN < value < SIGN else float(Decimal(value))) + 0.0
        (bits,) = BITS.unpack(FLOAT.pack(near))
        ordered = rank + BITS.pack(bits ^ (2 * SIGN - 1 if bits & SIGN else SIGN))
        if value == near:
            return ordered + b"\1", b""
        low_bits = int(value) & 0xFFFF if abs(near) < 1e40 else 0
        return ordered + (b"\0" if value < near else b"\2"), low_bits.to_bytes(2)
    return (rank + bytes([bool(value)]), b"") if value is None or kind is bool else None


def _cut(text: bytes) -> bytes:
    return text[:TEXT_BYTES].partition(b"\0")[0]


def sources(condition: Condition, indexes: Mapping[str, Index], field_of: Callable[[str], Field]) -> list[Source]:
    """Any one of them is enough."""
    if isinstance(condition, Comparison):
        index = indexes.get(condition.field)
        span = index and index.is_whole and _span(condition, field_of(condition.field), index_prefix(index))
        return [[span]] if span else []
    of_parts = [sources(part, indexes, field_of) for part in with_checkpoints(condition.parts)]
    if condition.operator == "or":
        return [list({span for some in of_parts for span in some[0]})] if all(of_parts) else []
    return _narrowed([source for some in of_parts for source in some]) if condition.operator == "and" else []


def _span(comparison: Comparison, field: Field, prefix: bytes) -> Span | None:
    name = comparison.operator
    if name in ("ne", "exists") or not (parts := head(operand := field.operand(comparison))):
        return None
    if comparison.as_datetime and isinstance(field, DocumentField):
        return _span_of_dates(name, operand, prefix + bytes([RANKS[str]]))
    ordered, apart = prefix + parts[0], parts[1]
    of_its_type = prefix + parts[0][:1]
    if name == "eq":
        return Span(ordered + apart, layout.successor(ordered + apart), is_one_value=True)
    if name == "prefix":
        return Span(start := of_its_type + _cut(operand.encode()), layout.successor(start))
    if name in ("gt", "ge"):
        return Span(layout.successor(ordered) if name == "gt" and not apart else ordered, layout.successor(of_its_type))
    return Span(of_its_type, ordered if name == "lt" and not apart else layout.successor(ordered))


def _span_of_dates(operator: str, seconds: int | Decimal, texts: bytes) -> Span | None:
    """The index holds datetimes as text. Whatever its zone, a text's date is within two days of its instant.

    Years of five digits or more lie scattered among the others, so there is no span for `gt` and `ge`.
    """
    first, last = (instants.to_text(int(seconds) + days * 86_400).partition("T")[0] for days in (-2, 2))
    if operator in ("gt", "ge") or {len(first), len(last)} != {len("2027-01-31")}:
        return None
    return Span(texts + first.encode() if operator == "eq" else texts, layout.successor(texts + last.encode()))


def _narrowed(all_needed: list[Source]) -> list[Source]:
    """Two bounds on one field make one span."""
    spans: dict[bytes, Span] = {}
    for (span,) in (source for source in all_needed if len(source) == 1):
        index = span.start[: len(layout.INDEXES) + 4]
        other = spans.get(index, span)
        start, stop = max(span.start, other.start), min(span.stop, other.stop)
        spans[index] = next((each for each in (span, other) if each == Span(start, stop, True)), Span(start, stop))
    return [[span] for span in spans.values()] + [source for source in all_needed if len(source) != 1]
