"""Writes the ADS-listen element."""

from ads.model.views import DeliveryView, ListenerView
from ads.render.markup import element, timestamp


def render_listener(view: ListenerView) -> str:
    interest = view.interest
    operations = "".join(element("opType", {}, name) for name in sorted(interest.operations))
    services = "".join(
        element("service", _naming(name) | {"paused": name in view.paused or None} | _standing([delivery]))
        for name, delivery in view.services.items()
    )
    attributes = {
        "dataspace": view.dataspace and view.dataspace.name,
        "owner": view.dataspace and view.dataspace.owner,
        "listener-id": view.id,
        "table": interest.table,
        "key": interest.prefix or None,
        "paused": bool(view.paused) or None,
    }
    content = element("operationTypes", {}, operations) + element("services-to-contact", {}, services)
    return element("ADS-listen", attributes | _standing(list(view.services.values())), content)


def _naming(service: str) -> dict[str, object]:
    return dict(zip(("category", "name"), service.split("."), strict=True))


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
