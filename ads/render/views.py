"""Writes what admin calls show of services, plugins and dataspaces."""

import time

from ads.model.rights import METRICS
from ads.model.views import DataspaceView, InstanceView, ListenerView, PluginView, ServiceView, View
from ads.render.dataspaces import render_dataspace
from ads.render.listeners import render_listener
from ads.render.markup import element, timestamp


def render_view(view: View) -> str:
    if isinstance(view, DataspaceView):
        return render_dataspace(view)
    if isinstance(view, ListenerView):
        return render_listener(view)
    if isinstance(view, ServiceView):
        return _render_service(view)
    if isinstance(view, InstanceView):
        state = {"available": None if view.is_up else False, "system": view.is_system or None, "action": view.action}
        return element("database-instance", {"id": view.id, "name": view.name, **state})
    if isinstance(view, PluginView):
        attributes = {"name": view.name, "version": view.version, "class-name": view.class_name}
        return element("database-impl", attributes, "".join(map(render_view, view.instances)))
    return element("space-type", {"name": view.name}, "".join(map(render_view, view.content)))


def _render_service(view: ServiceView) -> str:
    service = view.service
    issued = {"token": view.token, "token-id": view.token_id}
    tokens = "".join(element("token", {"token-id": each}) for each in service.tokens if view.with_token_ids)
    if service.name == METRICS:
        return element(METRICS, issued, tokens)
    overlap_end = max(service.former_secrets.values(), default=0)
    category, name = service.name.split(".")
    attributes = {
        "category": category,
        "name": name,
        "endpoint": service.endpoint or None,
        "schema-crud": f"{service.schema_crud:04b}",
        "dataspace-crud": f"{service.dataspace_crud:04b}",
        "priority": service.priority,
        **issued,
        "signing-secret": service.signing_secret if view.with_secret else None,
        "overlap-ends": timestamp(overlap_end) if overlap_end > time.time() * 1000 else None,
        "action": view.action,
    }
    return element("service", attributes, tokens)
