"""Run a file of steps as one transaction. A step is spelt like the command of the same name."""

import inspect
import re
import shlex
from collections.abc import Callable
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
    Owner,
    Private,
    TableName,
    command,
    fail,
    group,
    read_text,
)
from ads.cli.data import LeaseId, Version, put_step
from ads.cli.items import open_space

if TYPE_CHECKING:
    from ads.client import Sync
    from ads.client.op import Op
    from ads.client.spaces import Space

    Step = tuple[Space[Sync, Any], Op]

app = group()
UsageError: Any = typer.BadParameter.__base__
"""Typer does not export this class, and its module depends on Typer's version."""
Key = Annotated[str, Argument(metavar="KEY")]


def _get_step(
    call: Call,
    dataspace: DataspaceName,
    key: Key,
    table: TableName = None,
    version: Version = None,
    absent: Annotated[bool, Option("--absent")] = False,
    owner: Owner = None,
    private: Private = None,
) -> "Step":
    from ads.client import op

    if absent and version:
        fail("an absent item has no version, so give either --absent or --version")
    return open_space(call, dataspace, table, owner, private), op.get(key, version=version, absent=absent)


def _delete_step(
    call: Call,
    dataspace: DataspaceName,
    key: Key,
    table: TableName = None,
    version: Version = None,
    lease_id: LeaseId = None,
    owner: Owner = None,
    private: Private = None,
) -> "Step":
    from ads.client import op

    return open_space(call, dataspace, table, owner, private), op.delete(key, version=version, lease_id=lease_id)


STEPS: dict[str, Callable[..., "Step"]] = {"put": put_step, "delete": _delete_step, "get": _get_step}


def _parser(call: Call, make: Callable[..., "Step"]) -> Callable[[list[str]], "tuple[str, Step]"]:
    """Return a function from a step's arguments to its dataspace's name and the step."""

    def parse(**values: Any) -> "tuple[str, Step]":
        if values.get("actor") or values.get("conversation_id"):
            fail("--actor and --conversation-id apply to the whole, so give them to `ads transaction`")
        if str(values.get("file")) == "-":
            fail("a step cannot take its value from standard input")
        return values["dataspace"], make(call, **values)

    _, *own = inspect.signature(make).parameters.values()
    parse.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    parse.__annotations__ = {each.name: each.annotation for each in own}
    (single := group()).command(add_help_option=False)(parse)
    parser = typer.main.get_command(single)
    return lambda words: parser.invoke(parser.make_context("step", words))


def _read_steps(call: Call, text: str) -> "dict[int, tuple[str, Step]]":
    """Return each step with its dataspace's name, by the number of its line."""
    from ads.client import AdsError

    parsers, steps = {name: _parser(call, make) for name, make in STEPS.items()}, {}
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            name, *words = shlex.split(line)
            if name not in parsers:
                fail(f"a step begins with {' or '.join(parsers)}, not {name[:40]}")
            steps[number] = parsers[name](words)
            continue
        except AdsError as error:
            output.complain(output.error_text(error))
        except (ValueError, OSError) as error:
            output.complain(str(error))
        except typer.Exit:
            pass
        except UsageError as error:
            output.complain(error.format_message())
        fail(f"that is in line {number}; nothing was written")
    return steps


@command(app, destroys=True)
def transaction(call: Call, file: InputFile, actor: Actor = None, conversation_id: ConversationId = None) -> None:
    """Run steps on several dataspaces, all of them or none.

    Each line of the file is a put, delete or get of one item, with the arguments and options of that command, quoted
    as in a shell. A get with --version or --absent is a condition. A line that begins with # is left out.
    """
    from ads.client import AdsError

    if not (lines := _read_steps(call, read_text(file))):
        fail("the file has no step; write one put, delete or get to a line")
    steps = [step for _, step in lines.values()]
    if doomed := [f"{op.key} in {name}" for name, (_, op) in lines.values() if op.name == "delete"]:
        call.confirm(f"This deletes {', '.join(doomed)}. Run it?")
    try:
        items = call.client.atomic(
            (space.with_origin(actor=actor, conversation_id=conversation_id), op) for space, op in steps
        )
    except AdsError as error:
        if error.step is None:
            raise
        fail(f"line {list(lines)[error.step]}: {output.error_text(error)}; nothing was written")
    results = [
        {
            "dataspace": name,
            "operation": op.name,
            "key": item.key,
            "version": item.version or None,
            "value": output.for_json(item.value) if call.json else item.value,
        }
        for (name, (_, op)), item in zip(lines.values(), items, strict=True)
    ]
    output.print_list(call.json, results, [name.upper() for name in results[0]], lambda each: list(each.values()))
