"""Make documents from a file's columns, and merge them into stored ones."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import msgspec

from ads.cli.files.records import FieldPath, Literal
from ads.model.json_values import decode, decode_fields, encode

COLUMN_TYPES = {"integer": "integer", "number": "decimal", "boolean": "boolean", "object": "json", "array": "json"}


def declared_type(json_schema: Any, path: FieldPath) -> str | None:
    """Return the column type that a JSON Schema's `properties` give to a field, if they give it just one."""
    for name in path:
        json_schema = _member(_member(json_schema, "properties"), name)
    declared = _member(json_schema, "type")
    match [each for each in (declared if isinstance(declared, list) else [declared]) if each not in (None, "null")]:
        case ["string"]:
            return "datetime" if _member(json_schema, "format") == "date-time" else "string"
        case [only]:
            return COLUMN_TYPES.get(only)
    return None


def declared_fields(json_schema: Any) -> list[str]:
    return list(_member(json_schema, "properties") or ())


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def as_field(kind: str | None, text: str) -> object:
    """Convert a cell that has been read as this type into a value for the JSON encoder."""
    if kind in ("integer", "decimal"):
        return msgspec.Raw(f"{Decimal(text):f}")
    if kind == "boolean":
        return text in ("true", "1")
    if kind == "json" or (kind is None and type(text) is Literal):
        return msgspec.Raw(text.encode())
    return str(text)


def assembled(fields: Iterable[tuple[FieldPath, object]]) -> str:
    """Build a JSON document from its fields. No path may be a prefix of another."""
    document: dict[str, Any] = {}
    for path, value in fields:
        parent = document
        for name in path[:-1]:
            parent = parent.setdefault(name, {})
        parent[path[-1]] = value
    return encode(document)


def merged(stored: str, new: str, cleared: Iterable[FieldPath] = ()) -> str:
    """Merge as a merge patch does, except that null is a value. Unchanged fields keep their spelling."""
    fields = _overlaid(decode_fields(stored), decode_fields(new))
    for *parents, name in cleared:
        if (parent := _object_at(fields, parents)) is not None:
            parent.pop(name, None)
    return encode(fields)


def as_patch(new: str, cleared: Iterable[FieldPath]) -> str:
    """Return the merge patch that writes a document's fields and removes the cleared ones."""
    return merged(new, assembled((path, None) for path in cleared)) if cleared else new


def has_field(document: str, path: FieldPath) -> bool:
    return path[-1] in (_object_at(decode_fields(document), path[:-1]) or ())


def fields_lost(stored: str, new: str) -> Iterator[str]:
    """Yield the fields that the stored document loses if the new one replaces it."""
    new_fields = decode_fields(new)
    for name, value in decode_fields(stored).items():
        if name not in new_fields:
            yield name
        elif _is_object(value) and _is_object(new_fields[name]):
            yield from (f"{name}.{each}" for each in fields_lost(str(value, "utf-8"), str(new_fields[name], "utf-8")))


def has_null_field(document: str) -> bool:
    return "null" in document and _holds_null(decode(document))


def _holds_null(value: Any) -> bool:
    return value is None or (isinstance(value, dict) and any(map(_holds_null, value.values())))


def _overlaid(fields: dict[str, Any], new: dict[str, msgspec.Raw]) -> dict[str, Any]:
    for name, value in new.items():
        if _is_object(value) and (old := _object_at(fields, [name])) is not None:
            _overlaid(old, decode_fields(value))
        else:
            fields[name] = value
    return fields


def _object_at(fields: dict[str, Any], path: Iterable[str]) -> dict[str, Any] | None:
    """Return the object at a path, decoded in place so that it can be changed."""
    for name in path:
        if _is_object(value := fields.get(name)):
            fields[name] = decode_fields(fields[name])
        elif not isinstance(value, dict):
            return None
        fields = fields[name]
    return fields


def _is_object(value: object) -> bool:
    return isinstance(value, msgspec.Raw) and memoryview(value)[0] == ord("{")
