"""Define the values that admin calls take and return, and convert them to and from XML."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from lxml.etree import _Element as Element
from msgspec import Struct

from ads.client import errors
from ads.client.values import plain_attributes
from ads.model.json_values import decode
from ads.model.rights import LEVELS, letters
from ads.protocol.markup import element, escape


class Scope(Struct, frozen=True):
    """These data rights hold only in the table, only on the keys with the prefix, or only where both apply."""

    data: str
    table: str | None = None
    prefix: str = ""


class Rights(Struct, frozen=True):
    """Each level holds some of the letters CRUD, for the whole dataspace. The scopes add to `data`."""

    data: str = ""
    schema: str = ""
    dataspace: str = ""
    scopes: tuple[Scope, ...] = ()


class Column(Struct, frozen=True):
    type: str = "string"
    indexed: bool = False


Tables = Mapping[str, Mapping[str, Column | str]]
"""A column may be given as just its type."""


class Listener(Struct):
    id: str
    services: list[str]
    operations: list[str] = []
    prefix: str = ""
    table: str | None = None
    backlog: int | None = None
    backlog_is_exact: bool = True
    last_success: datetime | None = None
    last_error: str | None = None
    last_error_time: datetime | None = None

    paused: bool = False
    """A listener that was restored from another installation's backup is paused until `resume` is called."""

    denied: list[str] = []
    """These services lack the right to read, so their events are dropped."""


class Dataspace(Struct):
    """This holds as much of a dataspace's definition as the caller may see."""

    name: str
    data_type: str
    owner: str | None
    instance_id: str
    available: bool
    default_ttl: float | None
    rights: dict[str, Rights]
    version: str | None
    tables: dict[str, dict[str, Column]]
    listeners: list[Listener]

    action: str | None
    """After a change, this is "created", "updated" or "unchanged"."""

    encrypted: bool
    max_bytes: int | None
    used_bytes: int | None
    max_requests_per_second: int | None
    indexes: list[str]
    json_schema: str | None

    building: list[str]
    """These indexes are still being built. Each is named as TABLE.COLUMN or by its field."""

    moving_to: str | None
    progress: int | None
    move_error: str | None

    note: str | None = None
    """If `create` was given an older schema, this says why the stored one was kept."""

    revision: int | None = None
    """Pass this as `if_revision`. It is None if the instance is down, and in a deployment's plan."""

    previous_values: bool = False


class Token(Struct):
    id: str
    label: str | None

    issued: datetime | None
    """A token that version 0.1 issued has no date."""


class Service(Struct):
    name: str
    endpoint: str | None
    schema_rights: str
    dataspace_rights: str
    priority: int
    token_ids: list[str]

    token: str | None
    """The token and the signing secret are returned only by the call that creates them."""

    token_id: str | None
    signing_secret: str | None

    overlap_ends: datetime | None = None
    """Until this time, the service's events are also signed with its previous secret."""

    revision: int | None = None
    """Pass this as `if_revision`. It is None in the result of a deployment or a restore."""

    tokens: list[Token] = []
    """A call that issues a token lists only that one."""


class HeldRights(Struct):
    dataspace: str
    owner: str | None
    data_type: str
    rights: Rights

    available: bool
    """If false, the dataspace's instance is down, and these are the rights that the node last read."""


class Holdings(Struct):
    holder: str
    """This is a service or "admin". The admin holds every right, so its `held` is empty."""

    private: Rights
    """The holder has these rights on its private dataspaces."""

    held: list[HeldRights]


class Backend(Struct):
    id: str
    name: str
    plugin: str
    version: str
    available: bool
    is_system: bool = False


def split_service(service: str) -> tuple[str, str]:
    category, dot, name = service.partition(".")
    if not dot:
        raise errors.InvalidRequest(f"a service is written Category.Name, not {service!r}")
    return category, name


def write_service(service: str, /, **values: object) -> str:
    values = {name.replace("_", "-"): value for name, value in values.items()}
    if service == "metrics":
        return element("metrics", values)
    return element("service", dict(zip(("category", "name"), split_service(service), strict=True)) | values)


def write_rights(rights: Mapping[str, Rights | str]) -> str:
    grants = []
    for service, each in rights.items():
        held = Rights(each) if isinstance(each, str) else each
        masks = {f"{level}-crud": getattr(held, level) for level in LEVELS}
        named = dict(zip(("service-category", "service-name"), split_service(service), strict=True))
        grants.append(element("authorization", named | {name: mask or None for name, mask in masks.items()}))
        for scope in held.scopes:
            narrow = {"table": scope.table, "key": scope.prefix, "data-crud": scope.data or None}
            grants.append(element("authorization", named | plain_attributes(narrow)))
    return element("authorizations", {}, "".join(grants))


def _columns(columns: Mapping[str, Column | str]) -> list[tuple[str, Column]]:
    return [(name, Column(each) if isinstance(each, str) else each) for name, each in columns.items()]


def includes_schema(stored: Dataspace, tables: Tables, indexes: Iterable[str], schema_text: str | None) -> bool:
    """Tell whether the stored schema includes all the given tables, columns, indexes and JSON Schema."""
    return (
        tables.keys() <= stored.tables.keys()
        and all(
            stored.tables[table].get(name) in (column, Column(column.type, indexed=True))
            for table, columns in tables.items()
            for name, column in _columns(columns)
        )
        and set(indexes) <= set(stored.indexes)
        and (schema_text is None or decode(schema_text) == decode(stored.json_schema or "null"))
    )


def write_schema(tables: Tables, indexes: Iterable[str], schema_text: str | None, version: str) -> str:
    def write_column(name: str, column: Column) -> str:
        return element("column", {"name": name, "type": column.type, "indexed": column.indexed or None})

    content = "".join(
        element("table", {"name": table}, "".join(write_column(*column) for column in _columns(columns)))
        for table, columns in tables.items()
    )
    content += "" if schema_text is None else element("json-schema", {}, escape(schema_text))
    content += "".join(element("index", {"field": field}) for field in indexes)
    major, _, minor = version.partition(".")
    return element("schema", {"version-major": major, "version-minor": minor or 0}, content)


def write_listener(listener: Listener, selector: dict[str, object]) -> str:
    operations = "".join(element("opType", {}, escape(name)) for name in listener.operations)
    services = "".join(map(write_service, listener.services))
    content = element("operationTypes", {}, operations) + element("services-to-contact", {}, services)
    values = {"listener-id": listener.id, "key": listener.prefix or None, "table": listener.table}
    return element("ADS-listen", selector | values, content)


def _letters(node: Element, level: str) -> str:
    return letters(int(node.get(f"{level}-crud", "0"), 2))


def _rights(node: Element, narrow: Iterable[Element] = ()) -> Rights:
    scopes = tuple(Scope(_letters(each, "data"), each.get("table"), each.get("key", "")) for each in narrow)
    return Rights(_letters(node, "data"), _letters(node, "schema"), _letters(node, "dataspace"), scopes)


def _grants(dataspace: Element) -> dict[str, Rights]:
    """Each service's last authorization is the one for the whole dataspace."""
    by_service: dict[str, list[Element]] = {}
    for each in dataspace.iter("authorization"):
        by_service.setdefault(f"{each.get('service-category')}.{each.get('service-name')}", []).append(each)
    return {service: _rights(whole, narrow) for service, (*narrow, whole) in by_service.items()}


def _service_name(node: Element) -> str:
    return "metrics" if node.tag == "metrics" else f"{node.get('category')}.{node.get('name')}"


def _number(node: Element, name: str) -> int | None:
    return int(node.attrib[name]) if name in node.attrib else None


def _is_available(node: Element) -> bool:
    return node.get("available") != "false"


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def read_dataspace(node: Element) -> Dataspace:
    schema = node.find("schema")
    return Dataspace(
        node.attrib["name"],
        node.attrib["data-type"],
        node.get("owner"),
        node.attrib["instance-id"],
        _is_available(node),
        float(node.get("default-ttl", 0)) or None,
        _grants(node),
        None if schema is None else f"{schema.get('version-major')}.{schema.get('version-minor')}",
        {
            table.attrib["name"]: {
                column.attrib["name"]: Column(column.attrib["type"], "indexed" in column.attrib) for column in table
            }
            for table in node.iter("table")
        },
        [read_listener(each) for each in node.iter("ADS-listen")],
        node.get("action"),
        "encrypted" in node.attrib,
        _number(node, "max-bytes"),
        _number(node, "used-bytes"),
        _number(node, "max-requests-per-second"),
        [each.attrib["field"] for each in node.iter("index")],
        node.findtext("schema/json-schema"),
        [f"{table.get('name')}.{it.get('name')}" for table in node.iter("table") for it in table if it.get("building")]
        + [each.attrib["field"] for each in node.iter("index") if each.get("building")],
        node.get("moving-to"),
        _number(node, "progress"),
        node.get("move-error"),
        node.get("note"),
        _number(node, "revision"),
        "previous-values" in node.attrib,
    )


def read_listener(node: Element) -> Listener:
    return Listener(
        node.attrib["listener-id"],
        [_service_name(each) for each in node.iter("service")],
        [each.text or "" for each in node.iter("opType")],
        node.get("key", ""),
        node.get("table"),
        _number(node, "backlog"),
        node.get("backlog-exact") != "false",
        _time(node.get("last-success")),
        node.get("last-error"),
        _time(node.get("last-error-time")),
        node.get("paused") == "true",
        [_service_name(each) for each in node.iter("service") if each.get("denied") == "true"],
    )


def read_service(node: Element) -> Service:
    return Service(
        _service_name(node),
        node.get("endpoint"),
        _letters(node, "schema"),
        _letters(node, "dataspace"),
        int(node.get("priority", 0)),
        [each.attrib["token-id"] for each in node],
        node.get("token"),
        node.get("token-id"),
        node.get("signing-secret"),
        _time(node.get("overlap-ends")),
        _number(node, "revision"),
        [
            Token(each.attrib["token-id"], each.get("label"), _time(each.get("issued")))
            for each in node.iter()
            if "token-id" in each.attrib
        ],
    )


def read_holdings(node: Element) -> Holdings:
    held = [
        HeldRights(it.attrib["dataspace"], it.get("owner"), it.attrib["data-type"], _rights(it, it), _is_available(it))
        for it in node
    ]
    return Holdings(node.attrib["holder"], _rights(node), held)


def read_backends(node: Element) -> list[Backend]:
    plugin, version = node.attrib["name"], node.attrib["version"]
    return [
        Backend(each.attrib["id"], each.attrib["name"], plugin, version, _is_available(each), "system" in each.attrib)
        for each in node
    ]
