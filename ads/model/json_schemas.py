"""Checks documents against a JSON Schema. This can take unbounded time and memory, so it runs in a sandbox."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from ads.model.json_values import decode

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator, ValidatorMap

MESSAGE_CHARACTERS = 300
KEPT_SCHEMAS = 32
# Messages are masked, because a caller who may patch a document need not be one who may read it.
OPTIONS: dict[str, Any] = {"offline": True, "mask": "the value"}

Path = tuple[str | int, ...]
Fault = tuple[Path, str]


@lru_cache(KEPT_SCHEMAS)
def _compiled(schema: str) -> "Validator":
    import jsonschema_rs  # The import is deferred because most processes never need it.

    return jsonschema_rs.validator_for(decode(schema), **OPTIONS)


@lru_cache(KEPT_SCHEMAS)
def _subschemas(schema: str) -> tuple[Any, "ValidatorMap"]:
    import jsonschema_rs

    return (root := decode(schema)), jsonschema_rs.validator_map_for(root, **OPTIONS)


def fault_in(schema: str) -> str | None:
    from jsonschema_rs import ValidationError

    try:
        _compiled(schema)
    except ValidationError as error:
        return _described(_fault_of(error))
    except ValueError as error:
        return str(error)[:MESSAGE_CHARACTERS]
    return None


def is_valid(schema: str, text: str) -> bool:
    return _compiled(schema).is_valid(decode(text))


def explanation(schema: str, text: str) -> str:
    if '"anyOf"' in schema or '"oneOf"' in schema:
        return _described(_Search(*_subschemas(schema)).fault("#", decode(text)))
    return _described(_first_fault(_compiled(schema), decode(text)))


def subschema_at(root: Any, pointer: str) -> Any:
    node = root
    for token in pointer.split("/")[1:]:
        if type(node) is list and token.isdecimal():
            node = node[int(token)]
        elif type(node) is dict:
            node = node[token.replace("~1", "/").replace("~0", "~")]
        else:
            raise LookupError(pointer)
    return node


class _Search:
    """This search walks down to a fault by asking only which values are valid.

    The library's own report on anyOf or oneOf holds every error of every alternative, which grows exponentially
    under a recursive schema. It also names only the outermost location.
    """

    def __init__(self, root: Any, validators: "ValidatorMap") -> None:
        self._root, self._validators = root, validators
        self._faults: dict[tuple[str, int], Fault] = {}

    def fault(self, pointer: str, value: Any) -> Fault:
        """Returns a fault of a value that is known to be invalid under the subschema."""
        if (key := (pointer, id(value))) not in self._faults:
            self._faults[key] = (), "the value is not valid"  # A cyclic reference gets this.
            self._faults[key] = self._find(pointer, value)
        return self._faults[key]

    def _find(self, pointer: str, value: Any) -> Fault:
        if type(node := subschema_at(self._root, pointer)) is dict:
            failing = (
                (steps, at, child) for steps, at, child in _children(pointer, node, value) if self._fails(at, child)
            )
            faults = []
            for steps, at, child in failing:
                path, message = self.fault(at, child)
                faults.append((steps + path, message))
                if type(value) is list or len(faults) > len(node.get("properties", ())):
                    break
            if faults:
                return min(faults, key=_depth)
            for keyword in ("anyOf", "oneOf"):
                alternatives = [f"{pointer}/{keyword}/{n}" for n in range(len(node.get(keyword, ())))]
                if alternatives and all(self._fails(each, value) for each in alternatives):
                    return _likeliest(keyword, [self.fault(each, value) for each in alternatives])
        return _first_fault(self._validators[pointer], value)

    def _fails(self, pointer: str, value: Any) -> bool:
        validator = self._validators.get(pointer)
        return validator is not None and not validator.is_valid(value)


def _children(pointer: str, node: dict[str, Any], value: Any) -> Iterator[tuple[Path, str, Any]]:
    """Yields (path, subschema pointer, value) for each check that the node delegates, on the value or a child."""
    if type(node.get("$ref")) is str:
        yield (), unquote(node["$ref"]), value
    for n in range(len(node.get("allOf", ()))):
        yield (), f"{pointer}/allOf/{n}", value
    if type(value) is dict:
        has_rest = type(node.get("additionalProperties")) is dict and "patternProperties" not in node
        for name, child in value.items():
            if name in node.get("properties", ()):
                yield (name,), f"{pointer}/properties/{name.replace('~', '~0').replace('/', '~1')}", child
            elif has_rest:
                yield (name,), f"{pointer}/additionalProperties", child
    elif type(value) is list:
        first = len(node.get("prefixItems", ()))
        for n, child in enumerate(value):
            yield (n,), f"{pointer}/prefixItems/{n}" if n < first else f"{pointer}/items", child


def _likeliest(keyword: str, faults: list[Fault]) -> Fault:
    """Picks the fault of the alternative that fits furthest down, since that is probably the one that was meant."""
    path, _ = deepest = max(faults, key=_depth)
    rivals = {fault for fault in faults if _depth(fault) == len(path)}
    if len(rivals) == 1:
        return deepest
    location = path if all(other == path for other, _ in rivals) else ()
    return location, f"the value is not valid under any of the schemas listed in the '{keyword}' keyword"


def _depth(fault: Fault) -> int:
    return len(fault[0])


def _first_fault(validator: "Validator", value: Any) -> Fault:
    from jsonschema_rs import ValidationError

    try:
        validator.validate(value)
    except ValidationError as error:
        return _fault_of(error)
    return (), "the value is not valid"


def _fault_of(error: "ValidationError") -> Fault:
    return tuple(error.instance_path), error.message[:MESSAGE_CHARACTERS]


def _described(fault: Fault) -> str:
    location = ".".join(map(str, fault[0]))[-MESSAGE_CHARACTERS:]
    return f"at {location}, {fault[1]}" if location else fault[1]
