"""Lists the admin functions. To add one, give it an entry here, and describe it in `docs/administration.md`."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ads.admin import dataspaces, listings, services
from ads.admin.deploy import packages
from ads.admin.deploy.deployer import Deployer
from ads.admin.installation.pauses import resume
from ads.admin.installation.system_move import move_system
from ads.admin.schema_rules import why_it_stands
from ads.automation.backfill import Backfills
from ads.catalog.catalog import Catalog
from ads.model.commands import (
    DEFINING,
    IF_REVISION,
    LISTENING,
    NAMING,
    ONLY_NEW,
    PACKAGE,
    REGISTERING,
    SERVICE,
    Command,
    DataspaceSpec,
    ServiceSpec,
    Signature,
)
from ads.model.deployments import Answer
from ads.model.rights import Caller
from ads.model.views import DataspaceView
from ads.storage.writer import until_committed

Answers = Answer | Sequence[Answer] | None


class Call(Struct, frozen=True):
    catalog: Catalog
    backfills: Backfills
    deployer: Deployer
    caller: Caller
    command: Command


class Function(Struct, frozen=True):
    signature: Signature

    run: Callable[[Call], Awaitable[Answers]]
    """This runs on a current catalogue, and runs again if it raises Conflict."""
    is_for_services: bool = False
    """If false, only the admin may call it. If true, `run` must check the service's rights."""
    changes: bool = True
    """If this is true, the call is audited, and returns once its change is in force on every node."""

    follow_up: Callable[[Call, Answer], Awaitable[Answer]] | None = None
    """This runs on each answer once the change is in force."""
    audits_answers: bool = False
    """Set this if the call itself does not say what was changed, so that the audit record lists the answers."""

    def makes_change(self, command: Command) -> bool:
        return self.changes and not command.is_dry_run


async def administer(function: Function, call: Call) -> list[Answer]:
    async def attempt() -> Answers:
        await call.catalog.system.refresh()
        return await function.run(call)

    found = await until_committed(attempt)
    answers = list(found) if isinstance(found, Sequence) else [] if found is None else [found]
    if function.makes_change(call.command):
        await call.catalog.put_in_force()
    return [await function.follow_up(call, each) for each in answers] if function.follow_up else answers


def _preconditions(creates: bool) -> tuple[str, ...]:
    return (IF_REVISION, ONLY_NEW) if creates else (IF_REVISION,)


def _on_dataspace(
    content: frozenset[str],
    run: Callable[[Catalog, Caller, DataspaceSpec], Awaitable[Answers]],
    tag: str = "dataspace",
    needs: str | None = None,
    *,
    is_for_services: bool = True,
    changes: bool = True,
    creates: bool = False,
) -> Function:
    signature = Signature(tag, content, needs, options=_preconditions(creates) if changes else ())
    return Function(
        signature, lambda it: run(it.catalog, it.caller, it.command.dataspaces[0]), is_for_services, changes
    )


def _on_service(
    content: frozenset[str],
    run: Callable[[Catalog, ServiceSpec], Awaitable[Answers]],
    *,
    or_metrics: bool = False,
    creates: bool = False,
) -> Function:
    signature = Signature("service", content, or_metrics=or_metrics, options=_preconditions(creates))
    return Function(signature, lambda it: run(it.catalog, it.command.services[0]))


def _rollout(*options: str, undeploys: bool) -> Function:
    return Function(
        Signature("service", REGISTERING, as_manifest=True, options=("dry-run", "digest", *options)),
        lambda it: it.deployer.roll_out(it.command, undeploys=undeploys),
        follow_up=lambda it, plan: it.deployer.follow_up(it.command, plan),
        audits_answers=True,
    )


async def _after_create(call: Call, view: Answer) -> Answer:
    assert isinstance(view, DataspaceView)
    view = await listings.followed_up(call.catalog, call.backfills, call.caller, view)
    return replace(view, note=why_it_stands(view.schema, call.command.dataspaces[0].schema))


FUNCTIONS = {
    "create": replace(_on_dataspace(DEFINING, dataspaces.create, creates=True), follow_up=_after_create),
    "remove": _on_dataspace(NAMING, dataspaces.remove),
    "authorize": _on_dataspace(NAMING | {"authorizations"}, dataspaces.amend, needs="authorizations"),
    "move": _on_dataspace(NAMING | {"instance-id"}, dataspaces.move, needs="instance-id", is_for_services=False),
    "move-system": Function(
        Signature("database-instance", frozenset(("id",))),
        lambda it: move_system(it.catalog, it.command.instance_ids[0]),
    ),
    "resume": Function(
        Signature("dataspace", NAMING, as_filter=True),
        lambda it: resume(it.catalog, it.caller, [spec.reference for spec in it.command.dataspaces]),
        audits_answers=True,
    ),
    "get-dataspace-schema": _on_dataspace(NAMING, listings.definition_of, changes=False),
    "get-dataspaces": Function(
        Signature("space-type", frozenset(("name",)), as_filter=True, options=("wait",)),
        lambda it: listings.dataspaces(it.catalog, it.caller, it.command.data_types, it.command.wait_seconds),
        is_for_services=True,
        changes=False,
    ),
    "get-rights": Function(
        Signature("service", SERVICE, as_filter=True),
        lambda it: listings.rights(it.catalog, it.caller, it.command.services),
        is_for_services=True,
        changes=False,
    ),
    "get-dataspace-types": Function(Signature(), lambda it: listings.dataspace_types(it.catalog), changes=False),
    "add-listener": _on_dataspace(
        LISTENING, dataspaces.add_listener, "ADS-listen", needs="services-to-contact", creates=True
    ),
    "remove-listener": _on_dataspace(LISTENING, dataspaces.remove_listener, "ADS-listen"),
    "get-listeners": _on_dataspace(NAMING, listings.listeners, changes=False),
    "register-service": _on_service(REGISTERING, services.register, creates=True),
    "issue-token": _on_service(SERVICE | {"label"}, services.issue_token, or_metrics=True),
    "revoke-token": _on_service(SERVICE | {"token-id", "all"}, services.revoke_token, or_metrics=True),
    "rotate-secret": _on_service(SERVICE | {"overlap"}, services.rotate_secret),
    "get-services": Function(
        Signature("service", SERVICE, as_filter=True, or_metrics=True),
        lambda it: services.listing(it.catalog, it.command.services),
        changes=False,
    ),
    "remove-service": _on_service(SERVICE, services.remove),
    "deploy": _rollout(undeploys=False),
    "undeploy": _rollout("delete-data", undeploys=True),
    "get-deployments": Function(Signature(), lambda it: it.deployer.listing(), changes=False),
    "get-packages": Function(
        Signature("package", PACKAGE, as_filter=True),
        lambda it: packages.listing(it.catalog.system, it.command.packages),
        changes=False,
    ),
    "remove-package": Function(
        Signature("package", PACKAGE),
        lambda it: packages.remove(it.catalog.system, it.command.packages[0]),
        audits_answers=True,
    ),
}
SIGNATURES = {name: function.signature for name, function in FUNCTIONS.items()}
