"""The ADS-listen element."""

from ads.model.column_types import XML_SPACE
from ads.model.commands import DataspaceSpec, DeliveryView, ListenerSpec, ListenerView
from ads.model.dataspaces import CHANGES, Interest
from ads.protocol.attributes import checked_name, reference
from ads.protocol.documents import Element, check_content, invalid
from ads.protocol.markup import element, timestamp
from ads.protocol.requests import check_key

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


def render_listener(view: ListenerView) -> str:
    interest = view.interest
    operations = "".join(element("opType", {}, name) for name in sorted(interest.operations))
    services = "".join(
        element("service", dict(zip(("category", "name"), name.split("."), strict=True)) | _standing([delivery]))
        for name, delivery in view.services.items()
    )
    attributes = {
        "dataspace": view.dataspace and view.dataspace.name,
        "owner": view.dataspace and view.dataspace.owner,
        "listener-id": view.id,
        "table": interest.table,
        "key": interest.prefix or None,
    }
    content = element("operationTypes", {}, operations) + element("services-to-contact", {}, services)
    return element("ADS-listen", attributes | _standing(list(view.services.values())), content)


def _standing(each: list[DeliveryView | None]) -> dict[str, object]:
    """Of several services: the longest backlog, and the latest success and error."""
    if not (deliveries := [delivery for delivery in each if delivery]):
        return {}
    success_ms = max(delivery.last_success_ms for delivery in deliveries)
    failed = max(deliveries, key=lambda delivery: delivery.last_error_ms)
    return {
        "backlog": max(delivery.backlog for delivery in deliveries),
        "backlog-exact": None if all(delivery.backlog_is_exact for delivery in deliveries) else False,
        "last-success": timestamp(success_ms) if success_ms else None,
        "last-error": failed.last_error,
        "last-error-time": timestamp(failed.last_error_ms) if failed.last_error else None,
    }
