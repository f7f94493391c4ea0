"""Reads what `query` and `take` ask for, and writes a query's groups."""

from ads.model import json_values, limits
from ads.model.errors import Error, Refusal
from ads.model.queries import Aggregate, Comparison, Condition, Group, Junction, Query
from ads.protocol.attributes import milliseconds, optional_int
from ads.protocol.documents import Element, invalid
from ads.protocol.json_texts import read_object
from ads.protocol.markup import element, escape_text, to_base64

JUNCTIONS = ("and", "or", "not")
AGGREGATES = ("count", "sum", "min", "max", "avg")
DEFAULT_LEASE_SECONDS = "60"


def read_query(node: Element, depth_limit: int) -> Query:
    parts: list[Condition] = []
    group_by, aggregates = [], []
    for child in node:
        if child.tag == "match":
            pattern = json_values.decode_fields(read_object(child, depth_limit))
            parts += [Comparison("eq", name, bytes(raw).decode(), is_json=True) for name, raw in pattern.items()]
        elif child.tag == "where":
            parts += map(_condition, child)
        elif child.tag == "group-by":
            group_by.append(child.attrib["field"])
        elif child.tag in AGGREGATES:
            aggregates.append(Aggregate(str(child.tag), child.get("field")))
    where = Junction("and", tuple(parts))
    if _count(where) > limits.CONDITIONS or len(group_by) + len(aggregates) > limits.QUERY_FIELDS:
        message = (
            f"a query has at most {limits.CONDITIONS:,} conditions, and {limits.QUERY_FIELDS} groups and aggregates"
        )
        raise Refusal(Error.LimitExceeded, message, node.sourceline)
    if (group_by or aggregates) and node.find("col") is not None:
        raise invalid(node, "a query with groups or aggregates returns no rows, so it picks no columns")
    wait, lease = node.get("wait"), node.get("lease", DEFAULT_LEASE_SECONDS)
    attempts = optional_int(node.get("max-attempts"))
    return Query(where, group_by, aggregates, milliseconds(wait) if wait else 0, milliseconds(lease), attempts)


def _condition(node: Element) -> Condition:
    if node.tag in JUNCTIONS:
        return Junction(str(node.tag), tuple(map(_condition, node)))
    return Comparison(str(node.tag), node.attrib["field"], node.text or "")


def _count(junction: Junction) -> int:
    return sum(1 + (_count(part) if isinstance(part, Junction) else 0) for part in junction.parts)


def render_group(query: Query, group: Group) -> bytes:
    parts = [_value("by", field, value) for field, value in zip(query.group_by, group.by, strict=True)]
    parts += [_value(each.function, each.field, it) for each, it in zip(query.aggregates, group.results, strict=True)]
    return f"<group>{''.join(parts)}</group>".encode()


def _value(tag: str, field: str | None, value: str | bytes | None) -> str:
    if isinstance(value, bytes):
        return element(tag, {"field": field, "encoding": "base64"}, to_base64(value))
    return element(tag, {"field": field, "missing": value is None or None}, escape_text(value or ""))
