"""The text format of PostgreSQL's COPY, which is its default and what pg_dump writes."""

import re
from collections.abc import Collection, Iterable, Iterator

from ads.cli.files.grids import Grid, Line
from ads.cli.files.records import Header, Problem, Row, Unreadable, quoted

END_OF_DATA = "\\."
ESCAPE = re.compile(r"\\(.?)")
CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}


def read(lines: Iterable[str], grid: Grid) -> Iterator[Header | Row | Problem]:
    header, rows = grid.split(_split(lines, grid.layout.delimiter or "\t", {r"\N", *grid.layout.nulls}))
    form = Header(0, (), has_nulls=True, may_hold_bytea=not grid.layout.verbatim)
    yield from grid.rows(header, rows, form, verbatim=True)


def _split(lines: Iterable[str], delimiter: str, nulls: Collection[str]) -> Iterator[Line]:
    meanings = CONTROLS | {delimiter: delimiter}
    cell_and_delimiter = re.compile(r"((?:[^\\{0}]|\\.)*+){0}".format(re.escape(delimiter)))

    def unescaped(cell: str) -> str:
        try:
            return ESCAPE.sub(lambda match: meanings[match[1]], cell) if "\\" in cell else cell
        except KeyError:
            return Unreadable(
                f"{quoted(cell)} has a backslash that COPY would have doubled; for CSV, give --format csv"
            )

    has_ended = False
    for number, line in enumerate(lines, 1):
        text = line.rstrip("\r\n")
        if has_ended and text:
            raise Problem(number, f"text follows {END_OF_DATA}, which ends the data; keep one table's rows in the file")
        if text == END_OF_DATA:
            has_ended = True
        elif text:
            cells = cell_and_delimiter.findall(text + delimiter) if f"\\{delimiter}" in text else text.split(delimiter)
            yield number, [None if cell in nulls else unescaped(cell) for cell in cells]
