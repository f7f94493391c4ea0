"""Reads the `dataspace` element, which admin calls, manifests and the config file share."""

from ads.model import limits
from ads.model.commands import DataspaceSpec
from ads.model.dataspaces import Column, Schema
from ads.model.errors import Error, Refusal
from ads.model.rights import Rights, parse_mask
from ads.parse.attributes import checked_name, flag, milliseconds, optional_flag, optional_int, reference
from ads.parse.json_texts import read_json_schema
from ads.parse.listeners import read_nested_listeners
from ads.parse.trees import Element, invalid

NAMING = frozenset(("name", "owner", "private", "data-type"))
DEFINING = NAMING | {
    "instance-id",
    "default-ttl",
    "delete-on-undeployment",
    "encrypted",
    "max-bytes",
    "max-requests-per-second",
    "drop-data",
    "authorizations",
    "schema",
    "listeners",
}


def read_dataspace(node: Element) -> DataspaceSpec:
    attributes = dict(node.items())
    ttl = attributes.get("default-ttl")
    schema = node.find("schema")
    return DataspaceSpec(
        reference(node, attributes["name"], attributes),
        attributes.get("instance-id"),
        None if ttl is None else milliseconds(ttl),
        optional_flag(attributes.get("delete-on-undeployment")),
        flag(attributes.get("drop-data")),
        _read_grants(node),
        None if schema is None else _read_schema(schema),
        read_nested_listeners(node),
        optional_flag(attributes.get("encrypted")),
        optional_int(attributes.get("max-bytes")),
        optional_int(attributes.get("max-requests-per-second")),
    )


def _read_grants(dataspace: Element) -> dict[str, Rights]:
    grants = {}
    for node in dataspace.iterfind("authorizations/authorization"):
        service = f"{node.get('service-category')}.{node.get('service-name')}"
        if service in grants:
            raise invalid(node, f"{service} is authorized twice")
        grants[service] = Rights(*(parse_mask(node.get(f"{level}-crud", "0000")) for level in Rights.__struct_fields__))
    return grants


def _read_schema(schema: Element) -> Schema:
    tables: dict[str, dict[str, Column]] = {}
    for table in schema.iterchildren("table"):
        if len(table) > limits.TABLE_COLUMNS:
            raise Refusal(
                Error.LimitExceeded, f"a table has at most {limits.TABLE_COLUMNS:,} columns", table.sourceline
            )
        columns: dict[str, Column] = {}
        for column in table:
            columns[_new_name(column, columns)] = Column(column.get("type", "string"), flag(column.get("indexed")))
        _check_index_count(table, sum(column.indexed for column in columns.values()))
        tables[_new_name(table, tables)] = columns
    fields = frozenset(index.attrib["field"] for index in schema.iterchildren("index"))
    _check_index_count(schema, len(fields))
    rules = [read_json_schema(node) for node in schema.iterchildren("json-schema")]
    if len(rules) > 1:
        raise invalid(schema, "a schema holds one json-schema at most")
    major, minor = int(schema.get("version-major", "1")), int(schema.get("version-minor", "0"))
    return Schema(schema.get("schema-id"), major, minor, tables, fields, *rules)


def _check_index_count(node: Element, count: int) -> None:
    if count > limits.TABLE_INDEXES:
        message = f"a table or a document dataspace has at most {limits.TABLE_INDEXES} indexes"
        raise Refusal(Error.LimitExceeded, message, node.sourceline)


def _new_name(node: Element, taken: dict[str, Column] | dict[str, dict[str, Column]]) -> str:
    name = checked_name(node, node.attrib["name"])
    if name in taken:
        raise invalid(node, f"{node.tag!s} {name} is defined twice")
    return name
