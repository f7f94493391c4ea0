"""Bounds the time that checking a document against a JSON Schema takes, for the schemas where that can be known.

Each figure is for the costliest path from a document's root to one of its values, so a document costs at most that
for each of its values. A schema with anything that is not understood here has no bound.
"""

import math
import re
import time
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ads.model import json_schemas
from ads.model.json_values import count_values, decode, decode_short_numbers, encode
from ads.model.limits import KIB

if TYPE_CHECKING:
    from jsonschema_rs import Validator

SCHEMA_CHARACTERS = 64 * KIB
COMPILE_SECONDS = 0.015
PATTERNS = 32
PATTERN_BYTES = 64 * KIB
DEPTHS = 64

KEYWORD_SECONDS = 5e-8
NUMBER_SECONDS = 4e-6
"""A number is costly because decimals are compared as exact fractions."""
CHARACTER_SECONDS = 1e-8

IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
ONE_LEVEL_DOWN = ("items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames")
BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies")
NUMERIC = frozenset(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"))
UNBOUNDED = frozenset(
    ("unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef", "contentMediaType", "contentEncoding")
)
ONLY_AT_ROOT = frozenset(("$id", "id", "$schema"))
COSTLY_FORMAT = re.compile("regex|idn-|iri|uri-template")
# Lookaround and back references need backtracking, and flags and Unicode classes make a pattern costly to compile.
COSTLY_PATTERN = re.compile(r"\(\?[^:]|\\[1-9kpPbB]|[*+?}]\+")
REPEATS = re.compile(r"(\))?\{(?:\d*,)?(\d+),?\}")
NUMBER = re.compile(r"[,:[]-?[0-9]")


class Cost(Struct, frozen=True, array_like=True):
    """Each cost is in seconds."""

    per_value: float = 0
    per_pair: float = 0
    """This cost comes from uniqueItems, which compares all items with each other if their hashes collide."""
    per_character: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.per_value + other.per_value, self.per_pair + other.per_pair, self.per_character + other.per_character
        )


class Bound(Struct, frozen=True):
    by_depth: list[Cost]

    is_final: bool
    """If this is true, the last cost also holds for deeper documents."""

    def seconds_for(self, text: str) -> float:
        """Returns the longest that checking a document can take. The document must have no long numbers."""
        depth = text.count("{") + text.count("[")
        if depth >= len(self.by_depth) and not self.is_final:
            return math.inf
        cost, values = self.by_depth[min(depth, len(self.by_depth) - 1)], 1 + depth + text.count(",")
        return (cost.per_value + cost.per_pair * values) * values + cost.per_character * len(text)


class _Unbounded(Exception): ...


def linear_validator(schema: str) -> "Validator":
    """Compiles a validator whose patterns match in linear time and little memory, or raises ValueError."""
    import jsonschema_rs  # The import is deferred because most processes never need it.

    patterns = jsonschema_rs.RegexOptions(size_limit=PATTERN_BYTES, dfa_size_limit=PATTERN_BYTES)
    return jsonschema_rs.validator_for(decode(schema), pattern_options=patterns, **json_schemas.OPTIONS)


def bound_of(schema: str) -> Bound | None:
    """Returns None if the schema is unbounded or slow to compile. Only compiling shows that, so use a sandbox."""
    root = decode(schema)
    try:
        bound = _Analysis(root).bound()
        linear_validator(encode({"$schema": root["$schema"]} if "$schema" in root else {}))  # Load the draft untimed.
        began = time.thread_time()
        linear_validator(schema)
    except (_Unbounded, ValueError, LookupError, TypeError, RecursionError):
        return None
    return bound if time.thread_time() - began <= COMPILE_SECONDS else None


class _Analysis:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._costs: dict[tuple[int, int], Cost | None] = {}
        self._own_costs: dict[int, Cost] = {}
        self._patterns = 0

    def bound(self) -> Bound:
        by_depth = [self._cost(self._root, depth) for depth in range(DEPTHS + 1)]
        # Where no subschema lies as deep as the last level, a deeper document costs no more.
        self._costs.clear()
        self._cost(self._root, DEPTHS)
        return Bound(by_depth, is_final=all(depth for _, depth in self._costs))

    def _cost(self, node: Any, depth: int) -> Cost:
        if type(node) is not dict:
            return Cost(KEYWORD_SECONDS * (len(node) if type(node) is list else 1))
        if (key := (id(node), depth)) not in self._costs:
            self._costs[key] = None
            self._costs[key] = self._new_cost(node, depth)
        if (cost := self._costs[key]) is None:  # The subschema refers to itself without going down a level.
            raise _Unbounded
        return cost

    def _new_cost(self, node: dict[str, Any], depth: int) -> Cost:
        if id(node) not in self._own_costs:
            self._own_costs[id(node)] = self._own_cost(node)
        costs = [self._cost(each, depth) for each in _subschemas(node, *IN_PLACE)]
        if "$ref" in node:
            costs.append(self._cost(self._target(node["$ref"]), depth))
        if depth:
            costs += [self._cost(each, depth - 1) for each in _subschemas(node, "patternProperties", *ONE_LEVEL_DOWN)]
            if named := [self._cost(each, depth - 1) for each in _subschemas(node, "properties")]:
                costs.append(Cost(*(max(getattr(each, name) for each in named) for name in Cost.__struct_fields__)))
        return sum(costs, self._own_costs[id(node)])

    def _target(self, reference: str) -> Any:
        if not re.fullmatch("#(/[^%]*)?", reference):
            raise _Unbounded
        # An id on the way would change what the references inside the target mean.
        tokens = reference.split("/")
        for count in range(2, len(tokens)):
            above = json_schemas.subschema_at(self._root, "/".join(tokens[:count]))
            if type(above) is dict and any(type(above.get(name)) is str for name in ONLY_AT_ROOT):
                raise _Unbounded
        return json_schemas.subschema_at(self._root, reference)

    def _own_cost(self, node: dict[str, Any]) -> Cost:
        if UNBOUNDED & node.keys() or (node is not self._root and ONLY_AT_ROOT & node.keys()):
            raise _Unbounded
        if COSTLY_FORMAT.match(node.get("format", "")):
            raise _Unbounded
        literals = encode([node.get(name) for name in ("enum", "const", *NUMERIC)])
        if decode_short_numbers(literals) is None:
            raise _Unbounded
        names = encode([node.get("required"), node.get("dependentRequired"), list(node.get("properties", ()))])
        numbers = len(NUMERIC & node.keys()) + ("integer" in node.get("type", "")) + len(NUMBER.findall(literals))
        size = len(node) + count_values(literals + names) + len(literals + names) // 64
        patterns = [*node.get("patternProperties", ()), *([node["pattern"]] if "pattern" in node else [])]
        states = 1 + 10 * ("format" in node) + sum(map(self._states, patterns))
        is_unique = node.get("uniqueItems") is True
        return Cost(
            size * KEYWORD_SECONDS + numbers * NUMBER_SECONDS,
            is_unique * NUMBER_SECONDS / 2,
            states * CHARACTER_SECONDS,
        )

    def _states(self, pattern: str) -> int:
        self._patterns += 1
        if self._patterns > PATTERNS or COSTLY_PATTERN.search(pattern):
            raise _Unbounded
        repeats = REPEATS.findall(pattern)
        states = len(pattern) + sum(int(count) for group, count in repeats if not group)
        return min(states * math.prod(int(count) + 1 for group, count in repeats if group), PATTERN_BYTES // 8)


def _subschemas(node: dict[str, Any], *keywords: str) -> list[Any]:
    found: list[Any] = []
    for keyword in node.keys() & keywords:
        value = node[keyword]
        found += dict.values(value) if keyword in BY_NAME else value if type(value) is list else [value]
    return found
