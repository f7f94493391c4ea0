"""These commands manage services, their tokens and their rights on dataspaces."""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ads.cli import output
from ads.cli.commands import Call, DataspaceName, IfRevision, OnlyNew, Owner, Private, ServiceName, command, fail, group

if TYPE_CHECKING:
    from ads.client import Dataspace, Rights, Service

app = group("Register and remove services.")
tokens = group("Issue and revoke tokens.")
rights = group("Give services rights on public dataspaces, and list who holds what.")
Holder = Annotated[str, Argument(metavar="SERVICE", help="Category.Name, or metrics for a token that reads /metrics.")]
RightsTable = dict[tuple[str, str, str], "Rights"]
"""The key is a dataspace's name, its owner or "", and the service that holds the rights."""


@command(app)
def register(
    call: Call,
    service: ServiceName,
    endpoint: Annotated[str | None, Option(metavar="URL", help="Where its listeners' events go.")] = None,
    schema: Annotated[str | None, Option(metavar="CRUD", help="Schema rights on its private dataspaces.")] = None,
    dataspace: Annotated[str | None, Option(metavar="CRUD", help="Rights on those; C lets it create them.")] = None,
    priority: Annotated[int | None, Option(min=0, max=9, help="9 is the highest.")] = None,
    if_revision: IfRevision = None,
    only_new: OnlyNew = False,
) -> None:
    """Register a service and print its token, or change what is named of a known one."""
    known = call.client.admin.register(
        service,
        endpoint=endpoint,
        schema_rights=schema,
        dataspace_rights=dataspace,
        priority=priority,
        if_revision=if_revision,
        only_new=only_new,
    )
    _show(call, known)
    if not known.token:
        output.complain(f"{service} was registered before; `ads token issue` gives it a further token")


def _show(call: Call, service: "Service") -> None:
    secrets = {"token": service.token, "token id": service.token_id, "signing secret": service.signing_secret}
    note = "\nKeep these now: they are not shown again." if any(secrets.values()) else ""
    facts = {
        "service": service.name,
        "revision": service.revision,
        "endpoint": service.endpoint,
        **secrets,
        "label": service.token and service.tokens[0].label,
        "old secret ends": service.overlap_ends,
    }
    call.show(service, output.facts(facts) + note)


@command(app, "list")
def list_services(call: Call) -> None:
    """List the services."""

    def row(it: "Service") -> tuple[object, ...]:
        return it.name, it.schema_rights, it.dataspace_rights, it.priority, len(it.tokens), it.revision, it.endpoint

    header = "SERVICE", "SCHEMA", "DATASPACE", "PRIORITY", "TOKENS", "REVISION", "ENDPOINT"
    output.print_list(call.json, call.client.admin.services(), header, row)


@command(app, destroys=True)
def rotate_secret(
    call: Call,
    service: ServiceName,
    overlap: Annotated[
        float | None, Option(metavar="SECONDS", help="Sign with the old one too for so long. Default: a day.")
    ] = None,
    if_revision: IfRevision = None,
) -> None:
    """Replace the secret that signs a service's events."""
    when = "in a day" if overlap is None else f"in {overlap:g} s" if overlap else "at once"
    call.confirm(f"Replace the signing secret of {service}? Its old one stops {when}.")
    _show(call, call.client.admin.rotate_secret(service, overlap=overlap, if_revision=if_revision))


@command(app, destroys=True)
def remove(call: Call, service: ServiceName, if_revision: IfRevision = None) -> None:
    """Remove a service with its tokens, rights and listeners."""
    (found,) = call.client.admin.services(service)
    question = f"Remove {service} with its tokens, rights and listeners?"
    revision = call.confirmed_revision(question, if_revision, found.revision)
    call.client.admin.remove_service(service, if_revision=revision)
    call.show({"removed": service}, f"{service}: removed.")


@command(tokens)
def issue(
    call: Call,
    service: Holder,
    label: Annotated[str | None, Option(metavar="TEXT", help="Says what the token is for.")] = None,
    if_revision: IfRevision = None,
) -> None:
    """Issue a further token."""
    _show(call, call.client.admin.issue_token(service, label=label, if_revision=if_revision))


@command(tokens, "list")
def list_tokens(call: Call, service: Annotated[str | None, Argument(metavar="[SERVICE]")] = None) -> None:
    """List the tokens, with their ids, dates and labels."""
    admin = call.client.admin
    holders = admin.services(service) if service else admin.services() + admin.services("metrics")
    found = [
        {"service": each.name, "token_id": token.id, "issued": token.issued, "label": token.label}
        for each in holders
        for token in each.tokens
    ]
    output.print_list(call.json, found, ("SERVICE", "TOKEN ID", "ISSUED", "LABEL"), lambda it: list(it.values()))


@command(tokens, destroys=True)
def revoke(
    call: Call,
    service: Holder,
    token_id: Annotated[str | None, Argument(metavar="[TOKEN_ID]")] = None,
    everything: Annotated[bool, Option("--all", help="Every token of the service.")] = False,
    if_revision: IfRevision = None,
) -> None:
    """Revoke a token."""
    if bool(token_id) == everything:
        fail("give a token's id, which `ads token list` shows, or --all")
    call.confirm(f"Revoke {'every token' if everything else f'token {token_id}'} of {service}?")
    left = call.client.admin.revoke_token(service, token_id, everything=everything, if_revision=if_revision)
    call.show(left, f"Revoked. Tokens left to {left.name}: {len(left.token_ids)}.")


@command(rights)
def grant(
    call: Call,
    name: DataspaceName,
    service: ServiceName,
    data: Annotated[str, Argument(metavar="[CRUD]", help="Data rights, such as CR.", show_default=False)] = "",
    schema: Annotated[str, Option(metavar="CRUD", help="Rights on its schema.", show_default=False)] = "",
    dataspace: Annotated[str, Option(metavar="CRUD", help="Rights on the dataspace.", show_default=False)] = "",
    table: Annotated[str | None, Option("--table", "-t", help="The data rights hold only in this table.")] = None,
    prefix: Annotated[str, Option("--prefix", "-p", help="They hold only on such keys.", show_default=False)] = "",
    add: Annotated[bool, Option("--add", help="Keep the rights that it has.")] = False,
    if_revision: IfRevision = None,
) -> None:
    """Set a service's rights, in place of those that it had."""
    from ads.client import Rights, Scope

    if not (data or schema or dataspace):
        fail("name some rights, such as CR; `ads rights revoke` takes all away")
    wanted = Rights(data, schema, dataspace)
    if table is not None or prefix:
        if not data:
            fail("--table and --prefix narrow data rights, so name some, such as CR")
        wanted = Rights("", schema, dataspace, (Scope(data, table, prefix),))
    if add:
        seen = call.client.admin.dataspace(name, private=False)
        if not seen.rights and call.client.admin.rights().holder != "admin":  # A service would see at least its own.
            fail("--add needs R in dataspace-crud, to read the rights that it keeps")
        wanted, if_revision = _sum(seen.rights.get(service, Rights()), wanted), if_revision or seen.revision
    changed = call.client.admin.authorize(name, {service: wanted}, if_revision=if_revision)
    _print_rights(call, _granted([changed]))


def _sum(held: "Rights", more: "Rights") -> "Rights":
    from ads.client import Rights
    from ads.model.rights import LEVELS, letters, parse_mask

    def joined(old: str, new: str) -> str:
        if not re.fullmatch("[01]{4}|[CRUDcrud]*", new):
            fail(f"write rights as letters such as CR, or as four binary digits: {new}")
        return letters(parse_mask(old) | parse_mask(new))

    data, schema, dataspace = (joined(getattr(held, level), getattr(more, level)) for level in LEVELS)
    return Rights(data, schema, dataspace, held.scopes + more.scopes)


@command(rights, "revoke", destroys=True)
def revoke_rights(call: Call, name: DataspaceName, service: ServiceName, if_revision: IfRevision = None) -> None:
    """Take away all of a service's rights on a dataspace."""
    call.confirm(f"Take away the rights of {service} on {name}?")
    _print_rights(call, _granted([call.client.admin.authorize(name, {service: ""}, if_revision=if_revision)]))


@command(rights, "list")
def list_rights(
    call: Call,
    name: Annotated[str | None, Argument(metavar="[DATASPACE]")] = None,
    service: Annotated[str | None, Option("--service", metavar="SERVICE", help="Only what this one holds.")] = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """List who holds what, on one dataspace or on all. A service always sees its own rights."""

    def is_wanted(dataspace: str, its_owner: str | None) -> bool:
        return name in (None, dataspace) and owner in (None, its_owner) and private in (None, bool(its_owner))

    own = call.client.admin.rights(service)
    held = [each for each in own.held if is_wanted(each.dataspace, each.owner)]
    seen = [] if service else [each for each in call.client.admin.dataspaces() if is_wanted(each.name, each.owner)]
    if name and not held and not seen:
        call.client.data_type(name, owner=owner, private=private)  # Fail if there is no such dataspace.
    found = {(each.dataspace, each.owner or "", own.holder): each.rights for each in held}
    _print_rights(call, _granted(seen) | _owned(call, [each for each in seen if each.owner != own.holder]) | found)
    down = {each.dataspace for each in held if not each.available} | {each.name for each in seen if not each.available}
    if down:
        fail(f"an instance is down, so rights may be missing or outdated for: {', '.join(sorted(down))}")


def _granted(dataspaces: "list[Dataspace]") -> RightsTable:
    return {(each.name, "", service): it for each in dataspaces for service, it in each.rights.items()}


def _owned(call: Call, dataspaces: "list[Dataspace]") -> RightsTable:
    """Return the owners' rights, which stand in their registrations. Only the admin sees other owners' dataspaces."""
    from ads.client import Rights

    owned = [(each.name, each.owner) for each in dataspaces if each.owner]
    registered = call.client.admin.services() if owned else []
    of_owner = {each.name: Rights("CRUD", each.schema_rights, each.dataspace_rights) for each in registered}
    return {(name, owner, owner): of_owner.get(owner, Rights()) for name, owner in owned}


def _print_rights(call: Call, table: RightsTable) -> None:
    from ads.model.rights import LEVELS

    held = [
        {"name": name, "service": service, **{level: getattr(it, level) for level in LEVELS}, "owner": owner or None}
        | ({"scopes": it.scopes if call.json else output.scopes(it.scopes)} if it.scopes else {})
        for (name, owner, service), it in sorted(table.items())
    ]
    fields = ["name", "service", *LEVELS, "owner", *["scopes"] * any(it.scopes for it in table.values())]
    output.print_list(call.json, held, [it.upper() for it in fields], lambda it: [it.get(n) or "-" for n in fields])
