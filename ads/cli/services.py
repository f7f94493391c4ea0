"""These commands manage services, their tokens and their rights on dataspaces."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ads.cli import output
from ads.cli.commands import Call, DataspaceName, ServiceName, command, fail, group

if TYPE_CHECKING:
    from ads.client import Dataspace, Service

app = group("Register and remove services.")
tokens = group("Issue and revoke tokens.")
rights = group("Give services rights on public dataspaces.")
Holder = Annotated[str, Argument(metavar="SERVICE", help="Category.Name, or metrics for a token that reads /metrics.")]


@command(app)
def register(
    call: Call,
    service: ServiceName,
    endpoint: Annotated[str | None, Option(metavar="URL", help="Where its listeners' events go.")] = None,
    schema: Annotated[str | None, Option(metavar="CRUD", help="Schema rights on its private dataspaces.")] = None,
    dataspace: Annotated[str | None, Option(metavar="CRUD", help="Rights on those; C lets it create them.")] = None,
    priority: Annotated[int | None, Option(min=0, max=9, help="9 is the highest.")] = None,
) -> None:
    """Register a service and print its token, or change what is named of a known one."""
    known = call.client.admin.register(
        service, endpoint=endpoint, schema_rights=schema, dataspace_rights=dataspace, priority=priority
    )
    _show(call, known)
    if not known.token:
        output.complain(f"{service} was registered before; `ads token issue` gives it a further token")


def _show(call: Call, service: "Service") -> None:
    secrets = {"token": service.token, "token id": service.token_id, "signing secret": service.signing_secret}
    note = "\nKeep these now: they are not shown again." if any(secrets.values()) else ""
    facts = {"service": service.name, "endpoint": service.endpoint, **secrets, "old secret ends": service.overlap_ends}
    call.show(service, output.facts(facts) + note)


@command(app, "list")
def list_services(call: Call) -> None:
    """List the services."""
    output.print_list(
        call.json,
        call.client.admin.services(),
        ("SERVICE", "SCHEMA", "DATASPACE", "PRIORITY", "TOKENS", "ENDPOINT"),
        lambda it: (it.name, it.schema_rights, it.dataspace_rights, it.priority, len(it.token_ids), it.endpoint),
    )


@command(app, destroys=True)
def rotate_secret(
    call: Call,
    service: ServiceName,
    overlap: Annotated[
        float | None, Option(metavar="SECONDS", help="Sign with the old one too for so long. Default: a day.")
    ] = None,
) -> None:
    """Replace the secret that signs a service's events."""
    when = "in a day" if overlap is None else f"in {overlap:g} s" if overlap else "at once"
    call.confirm(f"Replace the signing secret of {service}? Its old one stops {when}.")
    _show(call, call.client.admin.rotate_secret(service, overlap=overlap))


@command(app, destroys=True)
def remove(call: Call, service: ServiceName) -> None:
    """Remove a service with its tokens, rights and listeners."""
    call.client.admin.services(service)  # Fail before asking if there is no such service.
    call.confirm(f"Remove {service} with its tokens, rights and listeners?")
    call.client.admin.remove_service(service)
    call.show({"removed": service}, f"{service}: removed.")


@command(tokens)
def issue(call: Call, service: Holder) -> None:
    """Issue a further token."""
    _show(call, call.client.admin.issue_token(service))


@command(tokens, "list")
def list_tokens(call: Call, service: Annotated[str | None, Argument(metavar="[SERVICE]")] = None) -> None:
    """List the ids of tokens."""
    admin = call.client.admin
    holders = admin.services(service) if service else admin.services() + admin.services("metrics")
    found = [{"service": each.name, "token_id": token_id} for each in holders for token_id in each.token_ids]
    output.print_list(call.json, found, ("SERVICE", "TOKEN ID"), lambda it: list(it.values()))


@command(tokens, destroys=True)
def revoke(
    call: Call,
    service: Holder,
    token_id: Annotated[str | None, Argument(metavar="[TOKEN_ID]")] = None,
    everything: Annotated[bool, Option("--all", help="Every token of the service.")] = False,
) -> None:
    """Revoke a token."""
    if bool(token_id) == everything:
        fail("give a token's id, which `ads token list` shows, or --all")
    call.confirm(f"Revoke {'every token' if everything else f'token {token_id}'} of {service}?")
    left = call.client.admin.revoke_token(service, token_id, everything=everything)
    call.show(left, f"Revoked. Tokens left to {left.name}: {len(left.token_ids)}.")


@command(rights)
def grant(
    call: Call,
    name: DataspaceName,
    service: ServiceName,
    data: Annotated[str, Argument(metavar="[CRUD]", help="Data rights, such as CR.", show_default=False)] = "",
    schema: Annotated[str, Option(metavar="CRUD", help="Rights on its schema.", show_default=False)] = "",
    dataspace: Annotated[str, Option(metavar="CRUD", help="Rights on the dataspace.", show_default=False)] = "",
) -> None:
    """Set a service's rights, in place of those that it had."""
    from ads.client import Rights

    if not (data or schema or dataspace):
        fail("name some rights, such as CR; `ads rights revoke` takes all away")
    _print_rights(call, [call.client.admin.authorize(name, {service: Rights(data, schema, dataspace)})])


@command(rights, "revoke", destroys=True)
def revoke_rights(call: Call, name: DataspaceName, service: ServiceName) -> None:
    """Take away all of a service's rights on a dataspace."""
    call.confirm(f"Take away the rights of {service} on {name}?")
    _print_rights(call, [call.client.admin.authorize(name, {service: ""})])


@command(rights, "list")
def list_rights(call: Call, name: Annotated[str | None, Argument(metavar="[DATASPACE]")] = None) -> None:
    """List who holds what, on one dataspace or on all."""
    admin = call.client.admin
    _print_rights(call, [admin.dataspace(name, private=False)] if name else admin.dataspaces())


def _print_rights(call: Call, dataspaces: "list[Dataspace]") -> None:
    fields = "name", "service", "data", "schema", "dataspace"
    held = [
        dict(zip(fields, (each.name, service, it.data, it.schema, it.dataspace), strict=True))
        for each in dataspaces
        for service, it in each.rights.items()
    ]
    output.print_list(call.json, held, [name.upper() for name in fields], lambda it: [v or "-" for v in it.values()])
