"""The `dataspace` element, which admin calls, their replies and the config file share."""

from decimal import Decimal

from ads.model import limits
from ads.model.commands import DataspaceSpec, DataspaceView
from ads.model.dataspaces import Column, Schema
from ads.model.errors import Error, Refusal
from ads.model.rights import Rights, parse_mask
from ads.protocol.attributes import checked_name, flag, milliseconds, optional_flag, reference
from ads.protocol.documents import Element, invalid
from ads.protocol.listeners import read_nested_listeners, render_listener
from ads.protocol.markup import element

NAMING = frozenset(("name", "owner", "private", "data-type"))
DEFINING = NAMING | {
    "instance-id",
    "default-ttl",
    "delete-on-undeployment",
    "encrypted",
    "drop-data",
    "authorizations",
    "schema",
    "listeners",
}


def read_dataspace(node: Element) -> DataspaceSpec:
    attributes = dict(node.items())
    if flag(attributes.get("encrypted")):
        raise Refusal(Error.OperationNotSupported, "this ADS cannot encrypt a dataspace", node.sourceline)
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
    for table in schema:
        if len(table) > limits.TABLE_COLUMNS:
            raise Refusal(
                Error.LimitExceeded, f"a table has at most {limits.TABLE_COLUMNS:,} columns", table.sourceline
            )
        columns: dict[str, Column] = {}
        for column in table:
            columns[_new_name(column, columns)] = Column(column.get("type", "string"), flag(column.get("indexed")))
        tables[_new_name(table, tables)] = columns
    major, minor = int(schema.get("version-major", "1")), int(schema.get("version-minor", "0"))
    return Schema(schema.get("schema-id"), major, minor, tables)


def _new_name(node: Element, taken: dict[str, Column] | dict[str, dict[str, Column]]) -> str:
    name = checked_name(node, node.attrib["name"])
    if name in taken:
        raise invalid(node, f"{node.tag!s} {name} is defined twice")
    return name


def render_dataspace(view: DataspaceView) -> str:
    content = ""
    if view.grants is not None:
        content += element("authorizations", {}, "".join(map(_render_grant, sorted(view.grants.items()))))
    if view.schema:
        content += _render_schema(view.schema)
    if view.listeners:
        content += element("listeners", {}, "".join(map(render_listener, view.listeners)))
    attributes = {
        "name": view.name,
        "data-type": view.data_type,
        "private": view.owner is not None,
        "owner": view.owner,
        "instance-id": view.instance_id,
        "default-ttl": Decimal(view.default_ttl_ms) / 1000 or None,
        "delete-on-undeployment": view.delete_on_undeployment or None,
        "available": None if view.available else False,
        "action": view.action,
    }
    return element("dataspace", attributes, content)


def _render_grant(grant: tuple[str, Rights]) -> str:
    service, rights = grant
    category, name = service.split(".")
    masks = {f"{level}-crud": f"{getattr(rights, level):04b}" for level in Rights.__struct_fields__}
    return element("authorization", {"service-category": category, "service-name": name, **masks})


def _render_schema(schema: Schema) -> str:
    tables = "".join(
        element(
            "table",
            {"name": table},
            "".join(
                element("column", {"name": name, "type": column.type, "indexed": column.indexed or None})
                for name, column in columns.items()
            ),
        )
        for table, columns in schema.tables.items()
    )
    attributes = {"schema-id": schema.id, "version-major": schema.major, "version-minor": schema.minor}
    return element("schema", attributes, tables)
