"""The commands about listeners."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ads.cli import output
from ads.cli.commands import Call, DataspaceName, Owner, Prefix, Private, TableName, command, group

if TYPE_CHECKING:
    from ads.client import Listener

app = group("Have changes posted to services.")
ListenerId = Annotated[str, Argument(metavar="ID")]


@command(app)
def add(
    call: Call,
    dataspace: DataspaceName,
    listener_id: ListenerId,
    services: Annotated[list[str], Argument(metavar="SERVICE...", help="Each needs R. Events wait for its endpoint.")],
    on: Annotated[str, Option(metavar="OPERATIONS", help="Such as put,delete. Default: all but get.")] = "",
    prefix: Prefix = "",
    table: TableName = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Add a listener, or replace the one with this id."""
    from ads.client import Listener

    listener = Listener(listener_id, services, on.lower().replace(",", " ").split(), prefix, table)
    added = call.client.admin.add_listener(dataspace, listener, owner=owner, private=private)
    call.show(added, f"{added.id}: listening to {dataspace}.")


@command(app, "list")
def list_listeners(call: Call, dataspace: DataspaceName, owner: Owner = None, private: Private = None) -> None:
    """List a dataspace's listeners, with how their deliveries stand."""

    def row(it: "Listener") -> tuple[object, ...]:
        backlog = f"{it.backlog:,}{'' if it.backlog_is_exact else '+'}{' (paused)' * it.paused}"
        error = it.last_error and f"{output.cell(it.last_error_time)} {it.last_error}"
        return it.id, it.services, it.operations, it.table, it.prefix, backlog, it.last_success, error

    header = "ID", "SERVICES", "ON", "TABLE", "PREFIX", "BACKLOG", "LAST SUCCESS", "LAST ERROR"
    output.print_list(call.json, call.client.admin.listeners(dataspace, owner=owner, private=private), header, row)


@command(app, destroys=True)
def remove(
    call: Call, dataspace: DataspaceName, listener_id: ListenerId, owner: Owner = None, private: Private = None
) -> None:
    """Remove a listener, with its backlog."""
    call.confirm(f"Remove listener {listener_id} of {dataspace}, with its backlog?")
    call.client.admin.remove_listener(dataspace, listener_id, owner=owner, private=private)
    call.show({"removed": listener_id}, f"{listener_id}: removed.")
