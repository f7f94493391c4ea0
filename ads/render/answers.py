"""Writes the answer to an admin call, with its plan, packages or deployments."""

from collections.abc import Sequence

from ads.model.dataspaces import full_name
from ads.model.deployments import Answer, Archive, Deployment, Package, PackageView, PlanView, Tool
from ads.model.views import DataspaceView
from ads.render.markup import document, element, escape_text, timestamp
from ads.render.views import render_view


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
