"""These commands manage dataspaces and their listeners."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ads.cli import output
from ads.cli.commands import (
    Call,
    DataspaceName,
    IfRevision,
    Instance,
    OnlyNew,
    Owner,
    Prefix,
    Private,
    TableName,
    command,
    fail,
    group,
    read_text,
)

if TYPE_CHECKING:
    from ads.client import Column, Dataspace, Listener

app = group("Create, inspect, move and remove dataspaces.")
listeners = group("Have changes posted to services.")

TABLE_HELP = "Such as lines=level:indexed,ms:integer,note. Repeat it for more tables."
MOVE_POLL_SECONDS = 0.1
ListenerId = Annotated[str, Argument(metavar="ID")]
MaxBytes = Annotated[int | None, Option(min=0, help="Of keys and values. 0 means no limit.")]
MaxRate = Annotated[int | None, Option(min=0, help="0 means no limit.")]


@command(app, destroys=True)
def create(
    call: Call,
    name: Annotated[str, Argument(metavar="DATASPACE")],
    data_type: Annotated[str | None, Option("--type", help="key-value, column or document.")] = None,
    tables: Annotated[list[str] | None, Option("--table", "-t", metavar="NAME=COLUMNS", help=TABLE_HELP)] = None,
    indexes: Annotated[list[str] | None, Option("--index", metavar="FIELD", help="Of documents.")] = None,
    json_schema: Annotated[Path | None, Option(metavar="FILE", help="What documents must satisfy.")] = None,
    version: Annotated[str | None, Option("--schema-version", metavar="MAJOR.MINOR", help="Default: 1.0.")] = None,
    grants: Annotated[list[str] | None, Option("--grant", metavar="SERVICE=CRUD", help="Data rights.")] = None,
    instance: Instance = None,
    default_ttl: Annotated[float | None, Option(metavar="SECONDS", help="For items written without one.")] = None,
    encrypted: Annotated[bool, Option("--encrypted", help="Needs $ADS_MASTER_KEY on the service.")] = False,
    max_bytes: MaxBytes = None,
    max_requests_per_second: MaxRate = None,
    previous_values: Annotated[
        bool | None, Option(help="Let events hold the value that they replaced or removed.", show_default=False)
    ] = None,
    drop_data: Annotated[bool, Option("--drop-data", help="Let a new major version lose data.")] = False,
    if_revision: IfRevision = None,
    only_new: OnlyNew = False,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Create a dataspace, or update what is named of an existing one. A schema is always given whole."""
    schema = None if tables is None else {table: _columns(text) for table, text in _pairs(tables, "--table").items()}
    if drop_data:
        call.confirm(f"Lose the data of whatever this drops or retypes in {name}?")
    made = call.client.admin.create(
        name,
        data_type,
        tables=schema,
        indexes=indexes or (),
        json_schema=read_text(json_schema) if json_schema else None,
        version=version,
        rights=_pairs(grants or [], "--grant"),
        private=private,
        owner=owner,
        instance_id=instance,
        default_ttl=default_ttl,
        encrypted=encrypted or None,
        max_bytes=max_bytes,
        max_requests_per_second=max_requests_per_second,
        previous_values=previous_values,
        drop_data=drop_data,
        if_revision=if_revision,
        only_new=only_new,
    )
    note = f"; {made.note}" if made.note else ""
    call.show(
        made,
        f"{made.name}: {made.action}{note}." + f" Still building: {output.cell(made.building)}." * bool(made.building),
    )


def _pairs(texts: list[str], option: str) -> dict[str, str]:
    pairs = {}
    for name, equals, value in (text.partition("=") for text in texts):
        if not equals or name.strip() in pairs:
            fail(f"{option} takes NAME=..., with each name once: {name}")
        pairs[name.strip()] = value.strip()
    return pairs


def _columns(text: str) -> "dict[str, Column]":
    from ads.client import Column

    columns = {}
    for column in filter(str.strip, text.split(",")):
        name, *words = (word.strip() for word in column.split(":"))
        types = [word.lower() for word in words if word.lower() != "indexed"]
        if name in columns or len(types) > 1:
            fail(f"write each column once, as NAME[:TYPE][:indexed]: {column}")
        columns[name] = Column(types[0] if types else "string", len(types) < len(words))
    return columns


@command(app, "list")
def list_dataspaces(call: Call) -> None:
    """List the dataspaces that you may see."""

    def row(each: "Dataspace") -> tuple[object, ...]:
        instance = each.instance_id + ("" if each.available else " (DOWN)")
        instance += f" -> {each.moving_to}" if each.moving_to else ""
        return each.name, each.data_type, each.owner or "public", instance, len(each.listeners), _usage(each)

    header = "NAME", "TYPE", "OWNER", "INSTANCE", "LISTENERS", "USAGE"
    output.print_list(call.json, call.client.admin.dataspaces(), header, row)


def _usage(found: "Dataspace") -> str | None:
    used = "at most" if found.used_bytes is None else f"{found.used_bytes:,} of"
    return f"{used} {found.max_bytes:,} bytes" if found.max_bytes else None


@command(app)
def show(call: Call, name: DataspaceName, owner: Owner = None, private: Private = None) -> None:
    """Show a dataspace's definition."""
    found = call.client.admin.dataspace(name, owner=owner, private=private)
    facts = {
        "name": found.name,
        "type": found.data_type,
        "owner": found.owner or "public",
        "instance": found.instance_id,
        "revision": found.revision,
        "default ttl": found.default_ttl and f"{found.default_ttl:g} s",
        "moving to": found.moving_to and f"{found.moving_to}, {found.progress:,} items copied",
        "move error": found.move_error,
        "encrypted": found.encrypted and "yes",
        "previous values": found.previous_values and "yes",
        "usage": _usage(found),
        "requests a second": found.max_requests_per_second and f"at most {found.max_requests_per_second:,}",
        "schema version": found.version,
        "indexes": found.indexes,
        "still building": found.building,
        "JSON Schema": found.json_schema and " ".join(found.json_schema.split()),
        **{
            f"table {table}": [f"{name}:{it.type}{':indexed' * it.indexed}" for name, it in columns.items()] or " "
            for table, columns in found.tables.items()
        },
        **{
            f"rights of {service}": f"data {it.data or '-'}, schema {it.schema or '-'}, dataspace {it.dataspace or '-'}"
            for service, it in found.rights.items()
        },
        **{f"narrow rights of {service}": output.scopes(it.scopes) for service, it in found.rights.items()},
        **{f"listener {each.id}": _contacted(each) for each in found.listeners},
    }
    call.show(found, output.facts(facts))


def _contacted(listener: "Listener") -> list[str]:
    return [service + " (denied)" * (service in listener.denied) for service in listener.services]


@command(app)
def quota(
    call: Call,
    name: DataspaceName,
    max_bytes: MaxBytes = None,
    max_requests_per_second: MaxRate = None,
    if_revision: IfRevision = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Set a dataspace's quotas, and show how they stand."""
    found = call.client.admin.set_quotas(
        name,
        max_bytes=max_bytes,
        max_requests_per_second=max_requests_per_second,
        owner=owner,
        private=private,
        if_revision=if_revision,
    )
    facts = {"usage": _usage(found) or "no limit", "requests a second": found.max_requests_per_second or "no limit"}
    call.show(found, output.facts(facts))


@command(app)
def move(
    call: Call,
    name: DataspaceName,
    instance: Annotated[str, Argument(metavar="INSTANCE", help="Naming the one that it is on calls a move off.")],
    wait: Annotated[bool, Option(help="Until it is done. It goes on either way.")] = True,
    if_revision: IfRevision = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Move a dataspace to another database instance, while it stays in use."""
    found = call.client.admin.move(name, instance, owner=owner, private=private, if_revision=if_revision)
    complaint = None
    with output.progress("Items copied") as report:
        while wait and found.moving_to == instance:
            time.sleep(MOVE_POLL_SECONDS)
            found = call.client.admin.dataspace(name, owner=owner, private=private)
            report(found.progress or 0)
            if found.move_error and found.move_error != complaint:
                output.complain(f"the move will start over: {(complaint := found.move_error)}")
    if instance not in (found.moving_to, found.instance_id):
        fail(f"the move was called off; {name} is on {found.instance_id}")
    call.show(found, f"{name} is {'moving to' if found.moving_to else 'on'} {instance}.")


@command(app, destroys=True)
def remove(
    call: Call, name: DataspaceName, if_revision: IfRevision = None, owner: Owner = None, private: Private = None
) -> None:
    """Remove a dataspace with all its data."""
    from ads.client import AccessDenied

    call.client.data_type(name, owner=owner, private=private)  # Fail before asking if the caller has no right on it.
    current = None
    with suppress(AccessDenied):  # The right to remove a dataspace does not include the right to read its revision.
        current = call.client.admin.dataspace(name, owner=owner, private=private).revision
    revision = call.confirmed_revision(f"Remove {name} and all its data?", if_revision, current)
    with output.progress("Removing"):
        call.client.admin.remove(name, owner=owner, private=private, if_revision=revision)
    call.show({"removed": name}, f"{name}: removed.")


@command(listeners, "add")
def add_listener(
    call: Call,
    dataspace: DataspaceName,
    listener_id: ListenerId,
    services: Annotated[list[str], Argument(metavar="SERVICE...", help="Each needs R. Events wait for its endpoint.")],
    on: Annotated[str, Option(metavar="OPERATIONS", help="Such as put,delete. Default: all but get.")] = "",
    prefix: Prefix = "",
    table: TableName = None,
    if_revision: IfRevision = None,
    only_new: OnlyNew = False,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Add a listener, or replace the one with this id."""
    from ads.client import Listener

    listener = Listener(listener_id, services, on.lower().replace(",", " ").split(), prefix, table)
    added = call.client.admin.add_listener(
        dataspace, listener, owner=owner, private=private, if_revision=if_revision, only_new=only_new
    )
    call.show(added, f"{added.id}: listening to {dataspace}.")


@command(listeners, "list")
def list_listeners(call: Call, dataspace: DataspaceName, owner: Owner = None, private: Private = None) -> None:
    """List a dataspace's listeners, with how their deliveries stand."""

    def row(it: "Listener") -> tuple[object, ...]:
        backlog = f"{it.backlog:,}{'' if it.backlog_is_exact else '+'}{' (paused)' * it.paused}"
        error = it.last_error and f"{output.cell(it.last_error_time)} {it.last_error}"
        return it.id, _contacted(it), it.operations, it.table, it.prefix, backlog, it.last_success, error

    header = "ID", "SERVICES", "ON", "TABLE", "PREFIX", "BACKLOG", "LAST SUCCESS", "LAST ERROR"
    output.print_list(call.json, call.client.admin.listeners(dataspace, owner=owner, private=private), header, row)


@command(listeners, "remove", destroys=True)
def remove_listener(
    call: Call,
    dataspace: DataspaceName,
    listener_id: ListenerId,
    if_revision: IfRevision = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Remove a listener, with its backlog."""
    call.confirm(f"Remove listener {listener_id} of {dataspace}, with its backlog?")
    call.client.admin.remove_listener(dataspace, listener_id, owner=owner, private=private, if_revision=if_revision)
    call.show({"removed": listener_id}, f"{listener_id}: removed.")
