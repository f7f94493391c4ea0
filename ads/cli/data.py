"""These commands read and write items."""

import sys
from decimal import Decimal
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ads.cli import output
from ads.cli.commands import (
    Actor,
    Call,
    ConversationId,
    DataspaceName,
    InputFile,
    Limit,
    Owner,
    Prefix,
    Private,
    TableName,
    command,
    fail,
    group,
    read_file,
    read_text,
)
from ads.cli.items import open_space, print_items, skip_unreadable, successes, with_progress
from ads.model.spellings import IS_VALID

if TYPE_CHECKING:
    from ads.client import Change, Sync
    from ads.client.op import Op
    from ads.client.spaces import Space

app = group()
Version = Annotated[int | None, Option(min=1, help="Only if the item is at this version.")]
LeaseId = Annotated[str | None, Option(metavar="ID", help="Only while this lease, from `ads take`, lasts.")]
DESTRUCTIVE = (
    "//ADS-request/delete | //@drop-data[. = 'true' or . = '1']"
    " | /ADS-admin[contains(@function, 'remove') or @function = 'revoke-token' or @function = 'rotate-secret']"
)


@command(app)
def get(
    call: Call,
    dataspace: DataspaceName,
    keys: Annotated[list[str], Argument(metavar="KEY...")],
    table: TableName = None,
    raw: Annotated[bool, Option("--raw", help="Print one value exactly, and nothing else.")] = False,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Read items. Fails if one is absent."""
    from ads.client import op

    if raw and (table or call.json or len(keys) > 1):
        fail("--raw prints one value, so it goes with one key, and without --table or --json")
    items = successes(open_space(call, dataspace, table, owner, private).batch(map(op.get, keys)))
    if raw:
        sys.stdout.buffer.writelines(it.value if isinstance(it.value, bytes) else it.value.encode() for it in items)
    elif items or call.json:
        print_items(call, items)
    raise typer.Exit(len(items) < len(keys))


def put_step(
    call: Call,
    dataspace: DataspaceName,
    key: Annotated[str, Argument(metavar="KEY")],
    values: Annotated[list[str] | None, Argument(metavar="[VALUE | COLUMN=VALUE...]", show_default=False)] = None,
    table: TableName = None,
    file: Annotated[Path | None, Option(help="Take the value from a UTF-8 file; - is standard input.")] = None,
    binary: Annotated[bool, Option("--binary", help="Store the file as bytes.")] = False,
    add: Annotated[bool, Option("--add", help="Only if the item is absent.")] = False,
    update: Annotated[bool, Option("--set", help="Only if it exists; of a row or document, change just this.")] = False,
    by: Annotated[str | None, Option(metavar="NUMBER", help="Add this to a counter.")] = None,
    field: Annotated[str | None, Option(help="The counter's column, or its field in a document.")] = None,
    minimum: Annotated[str | None, Option("--min", metavar="NUMBER", help="The counter may not end below.")] = None,
    maximum: Annotated[str | None, Option("--max", metavar="NUMBER", help="The counter may not end above.")] = None,
    lease: Annotated[float | None, Option(metavar="SECONDS", help="With --set, renew a lease; 0 ends it.")] = None,
    version: Version = None,
    lease_id: LeaseId = None,
    ttl: Annotated[str | None, Option(metavar="SECONDS|none", help="Let the item expire, or with none never.")] = None,
    actor: Actor = None,
    conversation_id: ConversationId = None,
    owner: Owner = None,
    private: Private = None,
) -> "tuple[Space[Sync, Any], Op]":
    """Write an item. Put -- before a value that begins with a dash."""
    from ads.client import Documents, op

    if add and (update or version or by is not None):
        fail("--add cannot go with --set, --version or --by")
    if lease_id is not None and not update:
        fail("--lease-id goes with --set")
    if table and file:
        fail("a row is written as COLUMN=VALUE, without --file")
    if by is None and (field, minimum, maximum) != (None, None, None):
        fail("--field, --min and --max go with --by")
    expiry = _expiry(ttl)
    space = open_space(call, dataspace, table, owner, private)  # A missing --table is the likeliest mistake.
    space = space.with_origin(actor=actor, conversation_id=conversation_id)
    if (
        (lease is not None or (update and ttl and isinstance(space, Documents)))
        and not values
        and not file
        and by is None
    ):
        values = ["{}"]
    if not table and len(values or ()) + bool(file) + (by is not None) != 1:
        fail("give one value (in quotes if it has spaces), or --file, or --by")
    if binary and not file:
        fail("--binary goes with --file")
    if binary and isinstance(space, Documents):
        fail("a document is JSON text, so it goes without --binary")
    if by is not None and bool(field) != (bool(table) or isinstance(space, Documents)):
        fail("--by needs --field for a row or document, and goes without it for an entry")
    value: object
    if file:
        value = read_file(file) if binary else read_text(file)
    elif by is not None:
        bounds = (None if text is None else _number(text) for text in (minimum, maximum))
        counter, others = op.Counter(_number(by), *bounds), _columns(values or [])
        if field in others:
            fail(f"column {field} cannot have both a value and --by")
        value = others | {field: counter} if field else counter
    else:
        value = _columns(values or []) if table else values and values[0]
    given = {"version": version, "ttl": expiry, "lease": lease, "lease-id": lease_id}
    options = {name: each for name, each in given.items() if each is not None}
    return space, op.Op("add" if add else "set" if update else "put", key, value, None, dict(options))


@command(app, "put")
@wraps(put_step)  # This takes over the options and the help, which a transaction's `put` has too.
def put(call: Call, **options: Any) -> None:
    space, step = put_step(call, **options)
    if not (items := successes(space.batch([step]))):
        raise typer.Exit(1)
    total = "" if options["by"] is None else f"{output.cell(items[0].value)}, "
    call.show(items[0], f"{output.printable(step.key)} is {total}at version {items[0].version}.")


def _number(text: str) -> Decimal:
    if not IS_VALID["decimal"](text):
        raise typer.BadParameter(f"a counter takes numbers such as -3 or 0.25, not {text!r}")
    return Decimal(text)


def _expiry(text: str | None) -> float | str | None:
    try:
        return text if text is None or text == "none" else float(text)
    except ValueError:
        raise typer.BadParameter("give a number of seconds, or none", param_hint="--ttl") from None


def _columns(pairs: list[str]) -> dict[str, str]:
    columns = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals or name in columns:
            fail(f"write each column once, as COLUMN=VALUE: {name}")
        columns[name] = value
    return columns


@command(app, destroys=True)
def delete(
    call: Call,
    dataspace: DataspaceName,
    keys: Annotated[list[str] | None, Argument(metavar="[KEY...]", show_default=False)] = None,
    table: TableName = None,
    prefix: Prefix = "",
    everything: Annotated[bool, Option("--all", help="Every item.")] = False,
    version: Version = None,
    lease_id: LeaseId = None,
    actor: Actor = None,
    conversation_id: ConversationId = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Delete items, by key or by prefix."""
    from ads.client import op

    if bool(keys) + bool(prefix) + everything != 1 or ((version or lease_id is not None) and not keys):
        fail("give keys, or --prefix, or --all; --version and --lease-id go with keys")
    space = open_space(call, dataspace, table, owner, private)
    space = space.with_origin(actor=actor, conversation_id=conversation_id)
    what = ", ".join(keys) if keys else f"every key that begins with {prefix}" if prefix else "everything"
    call.confirm(f"Delete {what} in {f'table {table} of ' if table else ''}{dataspace}?")
    if keys:
        count = len(successes(space.batch(op.delete(key, version=version, lease_id=lease_id) for key in keys)))
    else:
        with output.progress("Deleting") as report:
            count = space.delete_range(prefix, everything=everything, on_progress=report)
    call.show({"deleted": count}, f"Deleted {count:,}.")
    raise typer.Exit(count < len(keys or ()))


@command(app, "list")
def list_items(
    call: Call,
    dataspace: DataspaceName,
    table: TableName = None,
    prefix: Prefix = "",
    after: Annotated[str | None, Option(metavar="KEY", help="Only keys after this one.")] = None,
    before: Annotated[str | None, Option(metavar="KEY", help="Only keys before this one.")] = None,
    reverse: Annotated[bool, Option("--reverse", help="Last key first.")] = False,
    limit: Limit = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """List items in the order of their keys."""
    space = open_space(call, dataspace, table, owner, private)
    with skip_unreadable(space.range(prefix, after=after, before=before, reverse=reverse, limit=limit)) as items:
        print_items(call, with_progress(items, limit))


@command(app)
def watch(
    call: Call,
    dataspace: DataspaceName,
    table: TableName = None,
    prefix: Prefix = "",
    after: Annotated[str | None, Option(metavar="CURSOR", help="Resume from an event's cursor.")] = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Print changes as they happen, until Ctrl-C. With --json, one event to a line."""
    space: Space[Sync, Any] = call.client.documents(dataspace, owner=owner, private=private, as_text=True)
    if table:  # Without a table any handle will do, and the one above leaves documents as text.
        space = call.client.table(dataspace, table, owner=owner, private=private)
    with space.watch(prefix, after=after) as events:
        print(f"Watching {dataspace} after {events.cursor}", file=sys.stderr)
        for event in events:
            if event.gap:
                output.complain("changes were lost here; read the data afresh")
            for change in event.changes:
                if call.json:
                    change.value = output.for_json(change.value)
                    if change.previous:
                        change.previous.value = output.for_json(change.previous.value)
                else:
                    print(*_cells(change), sep="  ")
            print(output.as_json(event) + "\n" if call.json else "", end="", flush=True)


def _cells(change: "Change") -> list[str]:
    cells = change.time, change.service, change.operation, change.table, change.key, change.version, change.value
    notes = {"actor": change.actor, "conversation": change.conversation_id, "transaction": change.transaction}
    if old := change.previous:
        notes = {f"was at version {old.version}": "not recorded" if old.value is None else old.value} | notes
    noted = [f"({name}: {output.cell(each)})" for name, each in notes.items() if each is not None]
    return [output.cell(each) for each in cells if each is not None] + noted


@command(app, destroys=True)
def send(call: Call, file: InputFile) -> None:
    """Send an ADS-request, ADS-transaction or ADS-admin file, and print the reply. Fails if anything in it did."""
    from ads.client.replies import describe, parse_document, pretty

    if parse_document(document := read_file(file)).xpath(DESTRUCTIVE):
        call.confirm(f"{file} deletes or revokes something. Send it?")
    reply = call.client.send(document)
    call.show(describe(reply), pretty(reply))
    raise typer.Exit(bool(reply.xpath("//@error")))
