"""Reads the ADS-listen element."""

from ads.model.column_types import XML_SPACE
from ads.model.commands import DataspaceSpec, ListenerSpec
from ads.model.dataspaces import CHANGES, Interest
from ads.parse.attributes import checked_name, reference
from ads.parse.requests import check_key
from ads.parse.trees import Element, invalid
from ads.parse.validation import check_content

NESTED = frozenset(("listener-id", "dataspace", "data-type", "key", "table", "operationTypes", "services-to-contact"))
LISTENING = NESTED | {"owner", "private"}


def read_listen_call(node: Element, *, adding: bool) -> DataspaceSpec:
    if not (name := node.get("dataspace")):
        raise invalid(node, "ADS-listen needs a dataspace")
    listener = _read_listener(node) if adding else ListenerSpec(Interest(), [])
    return DataspaceSpec(reference(node, name, dict(node.items())), listeners={_listener_id(node): listener})


def read_nested_listeners(dataspace: Element) -> dict[str, ListenerSpec]:
    listeners = {}
    for node in dataspace.iterfind("listeners/ADS-listen"):
        check_content(node, NESTED, "a dataspace")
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
