"""What the commands about items share: finding their space, and printing them."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from ads.cli import output
from ads.cli.commands import Call, fail

if TYPE_CHECKING:
    from ads.client import AdsError, Item, Sync
    from ads.client.spaces import Space


def open_space(call: Call, name: str, table: str | None, owner: str | None, private: bool | None) -> "Space[Sync, Any]":
    if table:
        return call.client.table(name, table, owner=owner, private=private)
    if (data_type := call.client.data_type(name, owner=owner, private=private)) == "column":
        fail(f"{name} is a column dataspace; name a table with --table")
    if data_type == "document":
        return call.client.documents(name, owner=owner, private=private, as_text=True)
    return call.client.entries(name, owner=owner, private=private)


def print_items(call: Call, items: "Iterable[Item[Any]]", **more_columns: str) -> None:
    """`more_columns` gives the heading of each further attribute to show."""

    def for_script(item: "Item[Any]") -> "Item[Any]":
        item.value = output.tagged(item.value)
        return item

    header = "KEY", "VERSION", "EXPIRES", *more_columns.values(), "VALUE"
    output.print_list(
        call.json,
        map(for_script, items) if call.json else items,
        header,
        lambda item: (
            item.key,
            item.version,
            item.expires,
            *(getattr(item, name) for name in more_columns),
            item.value,
        ),
    )


def successes(results: "list[Item[Any] | AdsError]") -> "list[Item[Any]]":
    """Reports the failures."""
    for error in dict.fromkeys(each for each in results if isinstance(each, Exception)):
        output.complain(f"{type(error).__name__}: {error}")
    return [each for each in results if not isinstance(each, Exception)]


@contextmanager
def readable(items: "Iterator[Item[Any]]") -> "Iterator[Iterator[Item[Any]]]":
    """Goes on past the items that the service cannot read. It reports them at the end, and then fails."""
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


def counted(items: "Iterable[Item[Any]]", total: int | None) -> "Iterator[Item[Any]]":
    with output.progress("Reading", total, shown=not sys.stdout.isatty()) as report:
        yield from output.reported(items, report)
