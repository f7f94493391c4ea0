"""Print tables for people and JSON for scripts. Stored text is never passed to the terminal as control codes."""

import base64
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from itertools import chain, islice, repeat
from typing import Any, TypeVar

T = TypeVar("T")

PAGE_ROWS = 1000
"""Column widths come from the first page, so that the rest can stream."""
WIDEST = 48


def printable(text: str) -> str:
    """Escape whatever a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def error_text(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def complain(message: str) -> None:
    print(f"ads: {printable(message)}", file=sys.stderr)


def cell(value: object) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else printable(value)
    if value is None or type(value) is int:
        return "" if value is None else str(value)
    if isinstance(value, bytes):
        return "base64:" + base64.b64encode(value).decode()
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}Z"
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, dict):
        return " ".join(f"{cell(name)}={cell(each)}" for name, each in value.items())
    return str(value)


def scopes(narrow: Iterable[Any]) -> list[str]:
    from ads.model.rights import describe_keys

    return [each.data + describe_keys(each.table, each.prefix) for each in narrow]


def for_json(value: Any) -> Any:
    """Wrap bytes as {"base64": …}, so that a script can tell them from text, and embed a document as JSON."""
    if type(value) is str:
        return value
    if hasattr(value, "on_one_line"):
        return value.on_one_line()
    if isinstance(value, dict):
        return {name: for_json(each) for name, each in value.items()}
    return {"base64": value} if isinstance(value, bytes) else value


@cache
def _encoder() -> Callable[[object], bytes]:
    import msgspec

    return msgspec.json.Encoder(decimal_format="number").encode


def as_json(value: object) -> str:
    return _encoder()(value).decode()


def print_list(
    as_array: bool, values: Iterable[T], header: Sequence[str], row: Callable[[T], Sequence[object]]
) -> None:
    pages = _pages(values)
    if as_array:
        sys.stdout.write("[")
        for n, page in enumerate(pages):
            sys.stdout.write(("," if n else "") + "\n" + b",\n".join(map(_encoder(), page)).decode())
        sys.stdout.write("\n]\n")
    elif first := next(pages, None):
        tables = (_columns(map(row, page)) for page in chain([first], pages))
        _print_table([[name, *column] for name, column in zip(map(cell, header), next(tables), strict=True)], tables)
    else:
        print("None.", file=sys.stderr)


def _pages(values: Iterable[T]) -> Iterator[list[T]]:
    values = iter(values)
    while page := list(islice(values, PAGE_ROWS)):
        yield page


def _columns(page: Iterable[Sequence[object]]) -> list[list[str]]:
    return [list(map(cell, column)) for column in zip(*page, strict=True)]


def _print_table(first: list[list[str]], rest: Iterable[list[list[str]]]) -> None:
    from rich.cells import cell_len

    widths = [min(WIDEST, max(map(cell_len, column))) for column in first]
    for columns in chain([first], rest):
        padded = [
            map(str.ljust, column, repeat(width))
            if all(map(str.isascii, column))
            else [text + " " * (width - cell_len(text)) for text in column]
            for column, width in zip(columns, widths, strict=True)
        ]
        sys.stdout.write("\n".join(map(str.rstrip, map("  ".join, zip(*padded, strict=True)))) + "\n")


@contextmanager
def progress(what: str, total: int | None = None, *, shown: bool = True) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with the amount done. The bar shows only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), "{task.completed:,}", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda done: bar.update(task, completed=done)


def reported(values: Iterable[T], report: Callable[[int], object]) -> Iterator[T]:
    """Yield the values, and report their count to a progress bar at intervals."""
    for count, value in enumerate(values):
        if not count % 1000:
            report(count)
        yield value


def facts(values: Mapping[str, object]) -> str:
    """Format one name and value to a line, leaving out the empty values."""
    shown = {printable(name): cell(value) for name, value in values.items() if value}
    width = max(map(len, shown), default=0) + 2
    return "\n".join(f"{name + ':':{width}}{text}".rstrip() for name, text in shown.items())
