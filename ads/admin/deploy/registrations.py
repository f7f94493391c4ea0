"""Plans the changes in the system instance, which are to the services and the records of their deployments."""

from msgspec.structs import replace

from ads.admin import services
from ads.admin.deploy import effects
from ads.admin.deploy.plan import Plan
from ads.catalog.system import System
from ads.model.deployments import Archive, Deployment, Effect, Tool
from ads.model.errors import Error, Refusal
from ads.model.services import Service
from ads.model.views import ServiceView
from ads.storage import layout


def add_to_plan(system: System, plan: Plan, tools: list[Tool], undeployed: list[str]) -> None:
    for tool in tools:
        _deploy(system, plan, tool)
    for service in undeployed:
        _undeploy(system, plan, service)
    _check_archive_names(system, plan, tools)


def _deploy(system: System, plan: Plan, tool: Tool) -> None:
    spec = tool.manifest.service
    old, earlier = system.services.get(spec.name), system.deployments.get(spec.name)
    base = _without_deployed_rights(old, earlier) if old else Service(name=spec.name, signing_secret="")
    deployment = Deployment(
        service=spec.name,
        deployed_ms=layout.now_ms(),
        package=plan.package.label if plan.package else None,
        dataspaces=[name for name, step in plan.steps.items() if spec.name in step.uses],
        archives=tool.archives,
        displaced={
            level: (getattr(base, level), given)
            for level in effects.REGISTERED_RIGHTS
            if (given := getattr(spec, level)) is not None
        },
    )
    text = f"is deployed {_source(deployment)}"
    if earlier:
        text += ", again" if earlier.package == deployment.package else f", no longer {_source(earlier)}"
    takes_over = bool(earlier and _package_name(earlier) != _package_name(deployment))
    plan.effects.append(Effect("service", spec.name, text, caution=takes_over))
    _record(system, plan, services.registration(old and base, spec), deployment)


def _undeploy(system: System, plan: Plan, name: str) -> None:
    if not (old := system.services.get(name)):
        raise Refusal(Error.DoesNotExist, f"no service {name} is registered")
    earlier = system.deployments.get(name)
    text = "is undeployed, and stays registered" if earlier else "is not deployed"
    # This needs a caution in a deploy, where it happens only because the package has dropped the tool.
    plan.effects.append(Effect("service", name, text, caution=bool(plan.package)))
    _record(system, plan, ServiceView(_without_deployed_rights(old, earlier)), None)


def _record(system: System, plan: Plan, view: ServiceView, deployment: Deployment | None) -> None:
    name = view.service.name
    old, earlier = system.services.get(name), system.deployments.get(name)
    plan.effects += effects.on_service(old, view.service)
    plan.effects += effects.on_archives(name, _archives(earlier), _archives(deployment))
    plan.services.append(replace(view, action="unchanged" if view.service == old else "updated" if old else "created"))
    plan.records += [system.services.edit(name, old, view.service), system.deployments.edit(name, earlier, deployment)]


def _without_deployed_rights(service: Service, deployment: Deployment | None) -> Service:
    """Takes back the rights that the deployment gave, except those that an admin has changed since."""
    displaced = deployment.displaced if deployment else {}
    return replace(service, **{at: was for at, (was, given) in displaced.items() if getattr(service, at) == given})


def _check_archive_names(system: System, plan: Plan, tools: list[Tool]) -> None:
    """Refuses clashing names, because the deploy folder is flat and its file system may ignore case."""
    planned = {each.service.name for each in plan.services}
    taken = {
        archive.name.casefold(): (service, archive)
        for service, deployment in system.deployments.items()
        if service not in planned
        for archive in deployment.archives
    }
    for tool in tools:
        service = tool.manifest.service.name
        for archive in tool.archives:
            with plan.noting_refusal(service):
                holder, held = taken.setdefault(archive.name.casefold(), (service, archive))
                if held != archive:
                    raise Refusal(Error.AlreadyExists, f"{holder} has another archive named {held.name}")


def _archives(deployment: Deployment | None) -> list[Archive]:
    return deployment.archives if deployment else []


def _source(deployment: Deployment) -> str:
    return f"from {deployment.package}" if deployment.package else "without a package"


def _package_name(deployment: Deployment) -> str:
    return (deployment.package or "").partition("@")[0]
