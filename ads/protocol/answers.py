"""Writes the answer to an admin call, with its plan, packages or deployments."""

import time
from collections.abc import Sequence
from decimal import Decimal

from ads.model.dataspaces import NO_TABLE, Column, Schema, full_name
from ads.model.deployments import Answer, Archive, Deployment, Package, PackageView, PlanView, Tool
from ads.model.rights import LEVELS, METRICS, Rights, Scope
from ads.model.services import Service
from ads.model.views import (
    DataspaceView,
    DeliveryView,
    InstanceView,
    ListenerView,
    PluginView,
    RightsView,
    ServiceView,
    View,
)
from ads.protocol.markup import document, element, escape_text, timestamp


def render_answer(function: str, answers: Sequence[Answer], conversation_id: str | None) -> bytes:
    attributes: dict[str, object] = {"function": function, "conversation-id": conversation_id}
    for plan in answers:
        if isinstance(plan, PlanView):
            attributes |= {"dry-run": plan.is_dry_run or None, "digest": plan.digest}
            attributes["blocked"] = bool(plan.blockers) or None
    if function == "restore":
        listeners = (each for answer in answers if isinstance(answer, DataspaceView) for each in answer.listeners)
        attributes["paused"] = any(each.paused for each in listeners) or None
    return document(element("ADS-admin", attributes, "".join(map(_render, answers))))


def _render(answer: Answer) -> str:
    if isinstance(answer, PlanView):
        return _render_plan(answer)
    if isinstance(answer, PackageView):
        return _render_package(answer)
    if isinstance(answer, Deployment):
        return _render_deployment(answer)
    return render_view(answer)


def _render_plan(plan: PlanView) -> str:
    content = [element("package", _naming(plan.package))] if plan.package else []
    content += map(render_view, plan.services)
    content += map(render_view, plan.dataspaces)
    for effect in plan.effects:
        attributes = {"kind": effect.kind, "subject": effect.subject, "caution": effect.caution or None}
        content.append(element("effect", attributes, escape_text(effect.text)))
    for blocker in plan.blockers:
        attributes = {"subject": blocker.subject, "reason": blocker.failure.error.name}
        content.append(element("blocker", attributes, escape_text(blocker.failure.message)))
    return "".join(content)


def _naming(package: Package) -> dict[str, object]:
    return {"name": package.name, "number": package.number}


def _render_package(view: PackageView) -> str:
    package, details = view.package, {tool.manifest.service.name: _tool_content(tool) for tool in view.tools}
    tools = (
        element("tool", {"service": service, "deployed": service in view.deployed}, details.get(service, ""))
        for service in package.services
    )
    facts = {"digest": package.digest, "bytes": package.size, "uploaded": timestamp(package.uploaded_ms)}
    return element("package", _naming(package) | facts | {"action": view.action}, "".join(tools))


def _tool_content(tool: Tool) -> str:
    manifest, content = tool.manifest, []
    for spec in manifest.dataspaces:
        reference = spec.reference
        name = full_name(reference.name, reference.owner or (manifest.service.name if reference.private else None))
        content.append(element("uses", {"dataspace": name, "version": spec.schema and spec.schema.version}))
    content += map(_render_archive, tool.archives)
    return "".join(content) + element("manifest", {}, escape_text(manifest.text))


def _render_deployment(deployment: Deployment) -> str:
    content = [element("uses", {"dataspace": name}) for name in deployment.dataspaces]
    content += map(_render_archive, deployment.archives)
    attributes = {"service": deployment.service, "package": deployment.package}
    return element("deployment", attributes | {"since": timestamp(deployment.deployed_ms)}, "".join(content))


def _render_archive(archive: Archive) -> str:
    return element("archive", {"name": archive.name, "bytes": archive.size, "sha256": archive.sha256})


def render_view(view: View) -> str:
    if isinstance(view, DataspaceView):
        return render_dataspace(view)
    if isinstance(view, ListenerView):
        return render_listener(view)
    if isinstance(view, ServiceView):
        return _render_service(view)
    if isinstance(view, RightsView):
        return _render_rights(view)
    if isinstance(view, InstanceView):
        state = {"available": None if view.is_up else False, "system": view.is_system or None, "action": view.action}
        return element("database-instance", {"id": view.id, "name": view.name, **state})
    if isinstance(view, PluginView):
        attributes = {"name": view.name, "version": view.version, "class-name": view.class_name}
        return element("database-impl", attributes, "".join(map(render_view, view.instances)))
    return element("space-type", {"name": view.name}, "".join(map(render_view, view.content)))


def _render_service(view: ServiceView) -> str:
    service = view.service
    issued = {
        "revision": view.revision,
        "token": view.token,
        **(_token_facts(service, view.token_id) if view.token_id else {}),
    }
    tokens = "".join(element("token", _token_facts(service, each)) for each in service.tokens if view.with_token_ids)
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


def _token_facts(service: Service, token_id: str) -> dict[str, object]:
    note = service.token_notes.get(token_id)
    return {"token-id": token_id, "label": note and note.label, "issued": note and timestamp(note.issued_ms)}


def _render_rights(view: RightsView) -> str:
    content = ""
    for each in view.held:
        space = each.dataspace
        naming = {"dataspace": space.name, "owner": space.owner, "data-type": space.data_type}
        state = _masks(each.rights) | {"available": None if each.available else False}
        content += element("held", naming | state, "".join(element("scope", _scope(it)) for it in each.rights.scopes))
    return element("rights", {"holder": view.holder.name, **_masks(view.holder.own_rights)}, content)


def _masks(rights: Rights) -> dict[str, object]:
    return {f"{level}-crud": f"{getattr(rights, level):04b}" for level in LEVELS}


def _scope(scope: Scope) -> dict[str, object]:
    return {"table": scope.table, "key": scope.prefix or None, "data-crud": f"{scope.data:04b}"}


def render_dataspace(view: DataspaceView) -> str:
    content = ""
    if view.grants is not None:
        content += element("authorizations", {}, "".join(map(_render_grant, sorted(view.grants.items()))))
    if view.schema:
        content += _render_schema(view.schema, view.building)
    if view.listeners:
        content += element("listeners", {}, "".join(map(render_listener, view.listeners)))
    attributes = {
        "name": view.name,
        "data-type": view.data_type,
        "private": view.owner is not None,
        "owner": view.owner,
        "instance-id": view.instance_id,
        "revision": view.revision,
        "default-ttl": Decimal(view.default_ttl_ms) / 1000 or None,
        "delete-on-undeployment": view.delete_on_undeployment or None,
        "encrypted": view.encrypted or None,
        "max-bytes": view.max_bytes or None,
        "used-bytes": view.used_bytes,
        "max-requests-per-second": view.max_requests_per_second or None,
        "previous-values": view.previous_values or None,
        "moving-to": view.move and view.move.instance_id,
        "progress": view.move and view.move.items_copied,
        "move-error": view.move and view.move.last_error,
        "note": view.note,
        "available": None if view.available else False,
        "action": view.action,
    }
    return element("dataspace", attributes, content)


def _render_grant(grant: tuple[str, Rights]) -> str:
    """The wide rights come last, even if there are none, since a client that knows no scopes keeps the last element."""
    service, rights = grant
    category, name = service.split(".")
    naming = {"service-category": category, "service-name": name}
    return "".join(element("authorization", naming | each) for each in (*map(_scope, rights.scopes), _masks(rights)))


def _render_schema(schema: Schema, building: frozenset[tuple[str, str]]) -> str:
    def render_column(table: str, name: str, column: Column) -> str:
        index = {"indexed": column.indexed or None, "building": (table, name) in building or None}
        return element("column", {"name": name, "type": column.type, **index})

    content = [
        element("table", {"name": table}, "".join(render_column(table, *column) for column in columns.items()))
        for table, columns in schema.tables.items()
    ]
    if schema.json_schema:
        content.append(element("json-schema", {}, escape_text(schema.json_schema)))
    for field in sorted(schema.indexed_fields):
        content.append(element("index", {"field": field, "building": (NO_TABLE, field) in building or None}))
    attributes = {"schema-id": schema.id, "version-major": schema.major, "version-minor": schema.minor}
    return element("schema", attributes, "".join(content))


def render_listener(view: ListenerView) -> str:
    interest = view.interest
    operations = "".join(element("opType", {}, name) for name in sorted(interest.operations))
    services = "".join(
        element(
            "service",
            _service_naming(name) | _holdups(name in view.paused, name in view.denied) | _progress([delivery]),
        )
        for name, delivery in view.services.items()
    )
    attributes = {
        "dataspace": view.dataspace and view.dataspace.name,
        "owner": view.dataspace and view.dataspace.owner,
        "listener-id": view.id,
        "table": interest.table,
        "key": interest.prefix or None,
        **_holdups(bool(view.paused), bool(view.denied)),
    }
    content = element("operationTypes", {}, operations) + element("services-to-contact", {}, services)
    return element("ADS-listen", attributes | _progress(list(view.services.values())), content)


def _holdups(is_paused: bool, is_denied: bool) -> dict[str, object]:
    return {"paused": is_paused or None, "denied": is_denied or None}


def _service_naming(service: str) -> dict[str, object]:
    return dict(zip(("category", "name"), service.split("."), strict=True))


def _progress(each: list[DeliveryView | None]) -> dict[str, object]:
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
