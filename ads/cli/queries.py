"""These commands find items by their content."""

import re
import sys
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Option

from ads.cli import output
from ads.cli.commands import (
    Actor,
    Call,
    ConversationId,
    DataspaceName,
    Limit,
    Owner,
    Prefix,
    Private,
    TableName,
    command,
    fail,
    group,
)
from ads.cli.items import open_space, print_items, skip_unreadable

if TYPE_CHECKING:
    from ads.client import Group
    from ads.client.where import Pattern

app = group()

OPERATORS = {
    "=": "eq",
    "==": "eq",
    "!=": "ne",
    "<>": "ne",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "^=": "prefix",
}
COMPARISON = re.compile(r"\s*(.+?)\s*([=!<>^]=|<>|[=<>])\s*(.*?)\s*", re.DOTALL)
QUOTED = re.compile("['\u2018\u201c](.*)['\u2019\u201d]", re.DOTALL)
UNCLEAR = re.compile(r"[=<>]|\?\s+(and|or|&&)\s|\s(and|or|&&)\s+\S+\?$", re.IGNORECASE)
"""Outside double quotes, this is more likely a mistyped operator or a second condition than text."""
LOOSE_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?\d)(\d*)(?:(\.\d+)|\.)?([eE][+-]?\d+)?", re.ASCII)
"""This also matches what JSON does not allow, such as .5, 5. and +5."""
AMBIGUOUS_NUMBER = re.compile(r"[+-]?(0\d+\.?\d*|\d*,\d+|\d{1,3}([ ,._'\xa0]\d{3})+([.,]\d+)?)", re.ASCII)
"""With a leading zero, a comma or grouped digits, a value may be meant as a number or as text."""
WHERE_HELP = "Such as 'ms>20', with = != < <= > >= or ^= (begins with); 'note?' asks that it exist. May be repeated."

Where = Annotated[list[str] | None, Option("--where", "-w", metavar="CONDITION", help=WHERE_HELP)]
Match = Annotated[str | None, Option(metavar="JSON", help="Fields that must be equal to these.")]
DATETIME_HELP = "Compare this field of documents as an instant, not as text. May be repeated."
AsDatetime = Annotated[list[str] | None, Option("--as-datetime", metavar="FIELD", help=DATETIME_HELP)]
Wait = Annotated[float | None, Option(metavar="SECONDS", min=0, help="Hold on until something matches.")]
Fields = Annotated[list[str] | None, Option(metavar="FIELD", show_default=False)]


def _conditions(
    texts: list[str] | None, match: str | None, instants: list[str], *, for_documents: bool
) -> "list[Pattern]":
    from msgspec.structs import replace

    from ads.client import where
    from ads.model.errors import Refusal
    from ads.model.json_values import checked_object, decode
    from ads.model.limits import Limits

    found: list[where.Condition] = []
    for text in texts or ():
        comparison = COMPARISON.fullmatch(text)
        if UNCLEAR.search(comparison[1] + " " if comparison else text.strip()):
            _refuse_unclear(text)
        if comparison:
            found.append(
                where.Condition(
                    OPERATORS[comparison[2]], comparison[1], _value(comparison[2], comparison[3], for_documents)
                )
            )
        elif text.strip().endswith("?"):
            found.append(where.exists(text.strip()[:-1]))
        else:
            fail(f"write a condition as 'ms>20' or 'note?', in quotes so that the shell leaves it alone: {text}")
    try:
        equal = {} if match is None else decode(checked_object(match, Limits().request_depth))
    except Refusal as refusal:
        fail(f"--match: {refusal.message}")
    found += [where.eq(field, equal.pop(field)) for field in instants if field in equal]
    if unused := set(instants).difference(each.field for each in found if each.operator != "exists"):
        fail(f"--as-datetime names a field that no condition compares: {min(unused)}")
    return [*(replace(each, as_datetime=each.field in instants) for each in found), equal]


def _refuse_unclear(text: str) -> NoReturn:
    fail(f"give each condition its own --where, and put a value with = < or > in double quotes: {text}")


def _value(operator: str, text: str, for_documents: bool) -> Any:
    """Parse a condition's value. In a document, 20 is a number and "20" a string; other strings need no quotes."""
    from ads.model.json_values import decode_new

    is_typed = for_documents and operator != "^="
    number = LOOSE_NUMBER.fullmatch(text)
    try:
        value = decode_new(f"{number[1] or ''}{number[2] or 0}{number[3] or ''}{number[4] or ''}" if number else text)
    except (ValueError, RecursionError):
        if is_typed and AMBIGUOUS_NUMBER.fullmatch(text):
            fail(f'{text} is ambiguous: write a plain number such as 1000 or 0.5, or text in double quotes: "{text}"')
        if UNCLEAR.search(text):
            _refuse_unclear(text)
        return quoted[1] if (quoted := QUOTED.fullmatch(text)) else text
    return value if isinstance(value, str) or is_typed else text


@command(app)
def query(
    call: Call,
    dataspace: DataspaceName,
    table: TableName = None,
    where: Where = None,
    match: Match = None,
    as_datetime: AsDatetime = None,
    prefix: Prefix = "",
    group_by: Fields = None,
    count: Annotated[bool, Option("--count", help="Count the items, as --sum and the rest do a field.")] = False,
    sum: Fields = None,
    min: Fields = None,
    max: Fields = None,
    avg: Fields = None,
    reverse: Annotated[bool, Option("--reverse", help="Last key or group first.")] = False,
    limit: Limit = None,
    wait: Wait = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Find rows or documents, or count and sum them."""
    from ads.client.queries import Queryable

    if not isinstance(space := open_space(call, dataspace, table, owner, private), Queryable):
        fail(f"{dataspace} is a key-value dataspace, which has no fields; `ads list` finds keys")
    conditions = _conditions(where, match, as_datetime or [], for_documents=not table)
    aggregates = {"by": group_by or [], "sum": sum or [], "min": min or [], "max": max or [], "avg": avg or []}
    if not count and not any(aggregates.values()):
        found = space.query(*conditions, prefix=prefix, reverse=reverse, limit=limit, wait=wait)
        with skip_unreadable(found) as items:
            print_items(call, items)
        examined = found.examined
    elif wait:
        fail("--wait goes without groups and aggregates")
    else:
        groups = space.aggregate(*conditions, **aggregates, count=count, prefix=prefix, reverse=reverse, limit=limit)
        _print_groups(call, groups, aggregates, count)
        examined = groups.examined
    sys.stdout.flush()
    print(f"Examined {examined:,}.", file=sys.stderr)


def _print_groups(call: Call, groups: "list[Group]", aggregates: dict[str, list[str]], count: bool) -> None:
    columns = [(name, field) for name, fields in aggregates.items() for field in fields]
    header = [field if name == "by" else f"{name}({field})" for name, field in columns] + ["count"] * count

    def row(each: "Group") -> list[object]:
        return [getattr(each, name).get(field) for name, field in columns] + [each.count] * count

    for each in groups if call.json else ():
        each.by, each.min, each.max = map(output.for_json, (each.by, each.min, each.max))
    output.print_list(call.json, groups, header, row)


@command(app)
def take(
    call: Call,
    dataspace: DataspaceName,
    where: Where = None,
    match: Match = None,
    as_datetime: AsDatetime = None,
    prefix: Prefix = "",
    wait: Wait = None,
    lease: Annotated[float, Option(metavar="SECONDS", help="After this, it is offered again.")] = 60,
    max_attempts: Annotated[int | None, Option(min=1, help="Pass over those taken so often.")] = None,
    actor: Actor = None,
    conversation_id: ConversationId = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Lease the first free document that matches; `ads delete --lease-id` finishes it. Fails if there is none."""
    space = call.client.documents(dataspace, owner=owner, private=private, as_text=True)
    space = space.with_origin(actor=actor, conversation_id=conversation_id)
    conditions = _conditions(where, match, as_datetime or [], for_documents=True)
    taken = space.lease(*conditions, prefix=prefix, wait=wait, lease=lease, max_attempts=max_attempts)
    print_items(call, [taken] if taken else [], lease_id="LEASE-ID")
    raise typer.Exit(not taken)
