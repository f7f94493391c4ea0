"""Open the handle that a command's options name, and print its items."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import typer

from ads.cli import output
from ads.cli.commands import Call, fail

if TYPE_CHECKING:
    from ads.cli.files.records import Shape
    from ads.client import AdsError, Dataspace, Item, Sync
    from ads.client.spaces import Space


def open_space(call: Call, name: str, table: str | None, owner: str | None, private: bool | None) -> "Space[Sync, Any]":
    if table:
        return call.client.table(name, table, owner=owner, private=private)
    return _handle(call, name, call.client.data_type(name, owner=owner, private=private), owner, private)


def _handle(call: Call, name: str, data_type: str, owner: str | None, private: bool | None) -> "Space[Sync, Any]":
    if data_type == "column":
        fail(f"{name} is a column dataspace; name a table with --table")
    if data_type == "document":
        return call.client.documents(name, owner=owner, private=private, as_text=True)
    return call.client.entries(name, owner=owner, private=private)


@dataclass
class OpenSpace:
    space: "Space[Sync, Any]"
    shape: "Shape"

    definition: "Dataspace | None"
    """The definition holds only what the caller may read, and is None if access to it is denied."""


def open_with_schema(call: Call, name: str, table: str | None, owner: str | None, private: bool | None) -> OpenSpace:
    from ads.cli.files.records import DOCUMENTS, ENTRIES, Shape
    from ads.client import AccessDenied

    data_type, definition = call.client.data_type(name, owner=owner, private=private), None
    with suppress(AccessDenied):
        definition = call.client.admin.dataspace(name, owner=owner, private=private)
    if data_type != "column":
        if table:
            fail(f"{name} is a {data_type} dataspace, which has no tables; leave out --table")
        shape = DOCUMENTS if data_type == "document" else ENTRIES
        return OpenSpace(_handle(call, name, data_type, owner, private), shape, definition)
    tables = definition.tables if definition else {}
    if not table or (tables and table not in tables):
        fail(f"name a table of {name} with --table" + f": {', '.join(tables)}" * bool(tables))
    types = {column: each.type for column, each in tables[table].items()} if tables else None
    return OpenSpace(open_space(call, name, table, owner, private), Shape(types), definition)


def print_items(call: Call, items: "Iterable[Item[Any]]", **more_columns: str) -> None:
    """Print items as a table or JSON. `more_columns` maps each further attribute to its heading."""

    def for_script(item: "Item[Any]") -> "Item[Any]":
        item.value = output.for_json(item.value)
        return item

    header = "KEY", "VERSION", "EXPIRES", *more_columns.values(), "VALUE"
    row = attrgetter("key", "version", "expires", *more_columns, "value")
    output.print_list(call.json, map(for_script, items) if call.json else items, header, row)


def successes(results: "list[Item[Any] | AdsError]") -> "list[Item[Any]]":
    """Print the errors among the results, and return the items."""
    for error in dict.fromkeys(each for each in results if isinstance(each, Exception)):
        output.complain(output.error_text(error))
    return [each for each in results if not isinstance(each, Exception)]


@contextmanager
def skip_unreadable(items: "Iterator[Item[Any]]") -> "Iterator[Iterator[Item[Any]]]":
    """Skip the items that the service cannot read, then report them at the end and fail."""
    from ads.client import AdsError

    failures: list[Item[Any] | AdsError] = []

    def others() -> "Iterator[Item[Any]]":
        while True:
            try:
                yield from items
                return
            except AdsError as error:
                if error.key is None:
                    raise
                failures.append(error)

    yield others()
    if failures:
        successes(failures)
        raise typer.Exit(1)


def with_progress(items: "Iterable[Item[Any]]", total: int | None) -> "Iterator[Item[Any]]":
    with output.progress("Reading", total, shown=not sys.stdout.isatty()) as report:
        yield from output.reported(items, report)
