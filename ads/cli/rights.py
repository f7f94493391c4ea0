"""The commands about rights on dataspaces."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ads.cli import output
from ads.cli.commands import Call, DataspaceName, ServiceName, command, fail, group

if TYPE_CHECKING:
    from ads.client import Dataspace


app = group("Give services rights on public dataspaces.")


@command(app)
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


@command(app, destroys=True)
def revoke(call: Call, name: DataspaceName, service: ServiceName) -> None:
    """Take away all of a service's rights on a dataspace."""
    call.confirm(f"Take away the rights of {service} on {name}?")
    _print_rights(call, [call.client.admin.authorize(name, {service: ""})])


@command(app, "list")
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
