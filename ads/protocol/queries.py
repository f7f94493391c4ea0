"""Reads what `query` and `take` ask for."""

from itertools import islice

from ads.model import json_values, limits
from ads.model.errors import Error, Refusal
from ads.model.requests import Aggregate, Comparison, Condition, Junction, Query
from ads.protocol.attributes import milliseconds, optional_int, read_object
from ads.protocol.schemas import Element
from ads.protocol.trees import invalid
from ads.query.fields import check_operand_size

JUNCTIONS = ("and", "or", "not")
CONDITION_TAGS = (*JUNCTIONS, "eq", "ne", "lt", "le", "gt", "ge", "prefix", "exists")
AGGREGATES = ("count", "sum", "min", "max", "avg")
DEFAULT_LEASE_SECONDS = "60"


def read_query(node: Element, depth_limit: int) -> Query:
    if next(islice(node.iterdescendants(*CONDITION_TAGS), limits.CONDITIONS, None), None) is not None:
        raise _too_long(node)
    check_operand_size("".join(child.text or "" for child in node.iterchildren("match")))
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
        raise _too_long(node)
    if (group_by or aggregates) and node.find("col") is not None:
        raise invalid(node, "a query with groups or aggregates returns no rows, so it picks no columns")
    wait, lease = node.get("wait"), node.get("lease", DEFAULT_LEASE_SECONDS)
    size = _size(where) + len(group_by) + len(aggregates)
    attempts = optional_int(node.get("max-attempts"))
    return Query(where, group_by, aggregates, milliseconds(wait) if wait else 0, milliseconds(lease), attempts, size)


def _too_long(node: Element) -> Refusal:
    message = f"a query has at most {limits.CONDITIONS:,} conditions, and {limits.QUERY_FIELDS} groups and aggregates"
    return Refusal(Error.LimitExceeded, message, node.sourceline)


def _condition(node: Element) -> Condition:
    if node.tag in JUNCTIONS:
        return Junction(str(node.tag), tuple(map(_condition, node)))
    if node.tag == "prefix" and "as" in node.attrib:
        raise invalid(node, 'prefix compares text, so it takes no as="datetime"')
    return Comparison(str(node.tag), node.attrib["field"], node.text or "", as_datetime="as" in node.attrib)


def _size(condition: Condition) -> int:
    if isinstance(condition, Junction):
        return sum(1 + _size(part) for part in condition.parts)
    return json_values.count_values(condition.text) if condition.text.lstrip().startswith(("[", "{")) else 0


def _count(junction: Junction) -> int:
    return sum(1 + (_count(part) if isinstance(part, Junction) else 0) for part in junction.parts)
