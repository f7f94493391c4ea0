"""Builds the keys of index entries, and the spans of them that hold every match of a condition.

An entry's key is the index's prefix, the item's encoded value, and the item's key. An index only narrows a search:
each item that it names is still tested.
"""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct

from ads.model.dataspaces import Index
from ads.model.requests import Comparison, Condition
from ads.query import instants
from ads.query.fields import DocumentField, Field
from ads.runtime.offload import with_checkpoints
from ads.storage import codec, layout

PREFIX_BYTES = len(layout.INDEXES) + 4


class Span(Struct, frozen=True):
    start: bytes
    stop: bytes

    is_one_value: bool = False
    """If true, each key in the span is `start` plus an item's key, so the items come in key order."""


Source = list[Span]


def index_prefix(index: Index) -> bytes:
    return layout.INDEXES + index.number.to_bytes(4)


def encoded(value: Any) -> bytes | None:
    """Returns None for what no index holds: an array, an object, or a missing field."""
    return codec.abridged(codec.encode(value)) if type(value) in codec.TYPES else None


def item_key(entry_key: bytes) -> bytes:
    return entry_key[codec.end_of(entry_key, PREFIX_BYTES) :]


def sources(condition: Condition, indexes: Mapping[str, Index], field_of: Callable[[str], Field]) -> list[Source]:
    """Returns alternative sources, each of which covers every match of the condition."""
    if isinstance(condition, Comparison):
        index = indexes.get(condition.field)
        span = index and index.is_built and _span(condition, field_of(condition.field), index_prefix(index))
        return [[span]] if span else []
    of_parts = [sources(part, indexes, field_of) for part in with_checkpoints(condition.parts)]
    if condition.operator == "or":
        return [list({span for some in of_parts for span in some[0]})] if all(of_parts) else []
    return _narrowed([source for some in of_parts for source in some]) if condition.operator == "and" else []


def in_key_order(candidates: list[Source]) -> list[Source]:
    return [source for source in candidates if len(source) == 1 and source[0].is_one_value]


def within_range(candidates: list[Source]) -> list[Source]:
    """Keeps a source only if a search can use it without reading entries of keys outside its range.

    With any other, the search's choice of a plan, and so its time and `examined`, would depend on those keys' values.
    """
    return in_key_order(candidates)[:1]


def _span(comparison: Comparison, field: Field, prefix: bytes) -> Span | None:
    name = comparison.operator
    if name in ("ne", "exists") or not (value := encoded(operand := field.operand(comparison))):
        return None
    if comparison.as_datetime and isinstance(field, DocumentField):
        return _span_of_dates(name, operand, prefix + codec.TEXT)
    if name == "eq":
        return Span(prefix + value, layout.successor(prefix + value), is_one_value=True)
    if name == "prefix":
        return Span(start := prefix + codec.text_prefix(operand)[: codec.EXACT_BYTES], layout.successor(start))
    # Long values that share an abridged prefix are in no order, so the span includes all of them.
    takes_bound = name in ("ge", "le") or len(value) > codec.EXACT_BYTES
    bound, of_its_type = prefix + value[: codec.EXACT_BYTES], prefix + value[:1]
    if name in ("gt", "ge"):
        return Span(bound if takes_bound else layout.successor(bound), layout.successor(of_its_type))
    return Span(of_its_type, layout.successor(bound) if takes_bound else bound)


def _span_of_dates(operator: str, seconds: int | Decimal, texts: bytes) -> Span | None:
    """The index holds datetimes as text. Whatever its zone, a text's date is within two days of its instant.

    Years of five digits or more lie scattered among the others, so there is no span for `gt` and `ge`.
    """
    first, last = (instants.to_text(int(seconds) + days * 86_400).partition("T")[0] for days in (-2, 2))
    if operator in ("gt", "ge") or {len(first), len(last)} != {len("2027-01-31")}:
        return None
    return Span(texts + first.encode() if operator == "eq" else texts, layout.successor(texts + last.encode()))


def _narrowed(all_needed: list[Source]) -> list[Source]:
    """Intersects the spans on each index, so that two bounds on one field make one span."""
    spans: dict[bytes, Span] = {}
    for (span,) in (source for source in all_needed if len(source) == 1):
        index = span.start[:PREFIX_BYTES]
        other = spans.get(index, span)
        start, stop = max(span.start, other.start), min(span.stop, other.stop)
        spans[index] = next((each for each in (span, other) if each == Span(start, stop, True)), Span(start, stop))
    return [[span] for span in spans.values()] + [source for source in all_needed if len(source) != 1]
