"""Reads the `dataspace` element, which admin calls, manifests and the config file share."""

from collections import defaultdict

from ads.model import limits
from ads.model.commands import NESTED_LISTENING, DataspaceSpec, ListenerSpec
from ads.model.dataspaces import CHANGES, Column, Interest, Schema
from ads.model.errors import Error, Refusal
from ads.model.rights import LEVELS, Rights, Scope, added_up, parse_mask
from ads.model.spellings import XML_SPACE
from ads.protocol.attributes import (
    checked_name,
    flag,
    milliseconds,
    optional_flag,
    optional_int,
    read_json_schema,
    reference,
)
from ads.protocol.requests import check_key
from ads.protocol.schemas import Element
from ads.protocol.trees import check_content, invalid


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
        optional_flag(attributes.get("previous-values")),
    )


def _read_grants(dataspace: Element) -> dict[str, Rights]:
    by_service: dict[str, list[Element]] = defaultdict(list)
    for node in dataspace.iterfind("authorizations/authorization"):
        by_service[f"{node.get('service-category')}.{node.get('service-name')}"].append(node)
    return {service: _read_rights(service, nodes) for service, nodes in by_service.items()}


def _read_rights(service: str, nodes: list[Element]) -> Rights:
    """Adds up one service's authorizations. A table or key narrows only the data-crud of its element."""
    if again := [node for node in nodes if node.get("table") is None and node.get("key") is None][1:]:
        raise invalid(again[0], f"{service} is authorized twice without a table or key")
    masks, scopes = dict.fromkeys(LEVELS, 0), []
    for node in nodes:
        given = {level: parse_mask(node.get(f"{level}-crud", "0000")) for level in LEVELS}
        table, prefix = checked_name(node, node.get("table")), check_key(node, node.get("key", ""))
        if table or prefix:
            scopes.append(Scope(table, prefix, given.pop("data")))
        for level, mask in given.items():
            masks[level] |= mask
    if len(scopes) > limits.SCOPES:
        message = f"{service} can have at most {limits.SCOPES} authorizations with a table or key"
        raise Refusal(Error.LimitExceeded, message, nodes[-1].sourceline)
    return Rights(**masks, scopes=added_up(scopes))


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


def read_listen_call(node: Element) -> DataspaceSpec:
    if not (name := node.get("dataspace")):
        raise invalid(node, "ADS-listen needs a dataspace")
    listener = _read_listener(node) if node.find("services-to-contact") is not None else ListenerSpec(Interest(), [])
    return DataspaceSpec(reference(node, name, dict(node.items())), listeners={_listener_id(node): listener})


def read_nested_listeners(dataspace: Element) -> dict[str, ListenerSpec]:
    listeners = {}
    for node in dataspace.iterfind("listeners/ADS-listen"):
        check_content(node, NESTED_LISTENING, "a dataspace")
        if node.get("dataspace") not in (None, dataspace.get("name")):
            raise invalid(node, "the listener names another dataspace than the one that it stands in")
        if (key := _listener_id(node)) in listeners:
            raise invalid(node, f"listener {key} is defined twice")
        listeners[key] = _read_listener(node)
    return listeners


def _listener_id(node: Element) -> str:
    return checked_name(node, node.attrib["listener-id"])


def _read_listener(node: Element) -> ListenerSpec:
    services = [f"{each.get('category')}.{each.get('name')}" for each in node.iterfind("services-to-contact/service")]
    if not services:
        raise invalid(node, "a listener needs services-to-contact")
    operations = frozenset((each.text or "").strip(XML_SPACE) for each in node.iterfind("operationTypes/opType"))
    prefix, table = check_key(node, node.get("key", "")), checked_name(node, node.get("table"))
    return ListenerSpec(Interest(operations or CHANGES, prefix, table), services)
