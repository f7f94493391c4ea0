"""Read and write CSV as spreadsheets and PostgreSQL do, and read the text format of PostgreSQL's COPY."""

import codecs
import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from ads.cli.files.file_io import LONGEST_LINE, spooled
from ads.cli.files.grids import HEADER_SEARCH_LINES, Grid, Layout, Line, to_cell
from ads.cli.files.records import EXPIRES, Header, Problem, Record, Row, Shape, Unreadable, quoted
from ads.model.requests import Scalar
from ads.model.spellings import IS_VALID

DELIMITERS = ",;\t|"
SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
COPY_NULL = r"\N"
COPY_ESCAPED = re.compile(r"[^\\]*+(?:\\[\\bfnrtv][^\\]*+)+")
COPY_END = "\\."
COPY_ESCAPE = re.compile(r"\\(.?)")
COPY_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
NEEDS_QUOTES = re.compile(r'\A\Z|["\t\r\n]')

CAUSES = {
    "unexpected end": "a quote is never closed",
    "field limit": "a cell is too long, or a quote is never closed",
    "expected after": 'text follows a closing quote; inside quotes, a quote is written ""',
}
WHICH_FORMAT = "give --format text if this is the text format of PostgreSQL's COPY, or else --format csv"


def write(file: BinaryIO, records: Iterable[Record], shape: Shape, key_name: str) -> None:
    types = dict(shape.types or {})
    any_expires = False

    def surveyed() -> Iterator[Record]:
        nonlocal any_expires
        for record in records:
            any_expires = any_expires or bool(record.expires)
            if not record.cells.keys() <= types.keys():
                types.update({name: "string" for name in record.cells if name not in types})
            yield record

    def spelt(value: Scalar | None, kind: str) -> str:
        if value is None or (value == "" and shape.has_one_value):
            return ""
        if kind in ("integer", "decimal") and isinstance(value, str) and IS_VALID[kind](value):
            return value
        return to_cell(value)

    # The rows are spooled first, because the header depends on all of them.
    with spooled(surveyed()) as portions:
        writer = csv.writer(codecs.getwriter("utf-8")(file))
        writer.writerow(map(to_cell, [key_name, *types, *[EXPIRES] * any_expires]))
        for record in chain.from_iterable(portions()):
            row = [to_cell(record.key), *[spelt(record.cells.get(name), kind) for name, kind in types.items()]]
            if any_expires:
                row.append(record.expires.isoformat() if record.expires else "")
            writer.writerow(row)


def read(lines: Iterator[str], grid: Grid) -> Iterator[Header | Row | Problem]:
    layout = grid.layout
    csv.field_size_limit(LONGEST_LINE)
    first_lines, delimiter = list(islice(lines, layout.header_row or HEADER_SEARCH_LINES)), layout.delimiter
    if first_lines and (declared := SEP_LINE.fullmatch(first_lines[0].rstrip("\r\n"))):
        first_lines[0], delimiter = "\n", delimiter or declared[1]
    if first_lines and first_lines[0].startswith(('{"', "[{", '{ "')):
        raise Problem(1, "this looks like JSON; for JSON Lines, give --format jsonl")
    delimiter = delimiter or _delimiter(first_lines, grid)
    (first, names), _ = grid.split(_split_leniently(first_lines, delimiter))
    header_text = first_lines[first - 1] if first_lines else ""

    # Export ends its lines with CRLF, as Excel does. PostgreSQL and LibreOffice end theirs with LF, except on Windows.
    verbatim = False if layout.verbatim is None and header_text.endswith("\r\n") else layout.verbatim
    may_be_postgresql = verbatim is None
    if layout.columns and delimiter == "\t" and may_be_postgresql and not layout.is_csv:
        raise Problem(1, f"the file has tabs and no header; {WHICH_FORMAT}")
    splitter = _Splitter(delimiter, layout, may_be_postgresql)
    rows = splitter.rows(chain(first_lines[first - 1 :], lines), first, [] if layout.columns else names)
    if not layout.columns:
        _, names = next(rows)
    template = Header(0, (), may_group_with_points=delimiter != ",", may_hold_bytea=may_be_postgresql)
    yield from grid.rows((first, names), rows, template, verbatim=verbatim)


def _split_leniently(first_lines: list[str], delimiter: str) -> Iterator[Line]:
    """Split the lines that may hold the header without strict checks, since a title need not be proper CSV."""
    reader, number = csv.reader(first_lines, delimiter=delimiter), 1
    for cells in reader:
        yield number, cells
        number = reader.line_num + 1


def _delimiter(first_lines: list[str], grid: Grid) -> str:
    """Choose the delimiter with which the header names the most known columns."""
    wanted = len(grid.layout.columns)
    fits: dict[str, tuple[int, bool]] = {}
    number = 1
    for delimiter in DELIMITERS:
        lines = _split_leniently(first_lines, delimiter)
        if line := next((each for each in lines if each[1]), None) if wanted else grid.header_among(lines):
            number, cells = line
            fits[delimiter] = (len(cells) == wanted if wanted else grid.known_names(line)), len(cells) > 1
    best = [each for each in fits if fits[each] == max(fits.values())]
    if wanted == 1 or not best or not fits[best[0]][1]:
        return ","
    if len(best) > 1:
        raise Problem(number, f"the line holds {' and '.join(map(repr, best))}; give --delimiter")
    return best[0]


class _Splitter:
    """This splitter recovers what the csv module drops: whether a cell was quoted, or preceded by spaces."""

    def __init__(self, delimiter: str, layout: Layout, may_be_postgresql: bool) -> None:
        self._delimiter, self._nulls = delimiter, set(layout.nulls)
        # Where a file has its own marker for null, a bare empty cell is the empty text. A spreadsheet's errors,
        # such as #N/A, are no such marker.
        if all(each.startswith("#") for each in layout.nulls):
            self._nulls.add("")
        self._may_be_postgresql = may_be_postgresql
        self._may_be_copy_text = may_be_postgresql and delimiter == "\t" and not layout.is_csv
        self._padded_left: set[int] = set()
        self._padded_right: set[int] = set()

    def rows(self, lines: Iterable[str], number: int, header: list[str]) -> Iterator[Line]:
        """`header` is the first row as the csv module splits it, or empty if that row holds data."""
        self._padded_left = {index for index, name in enumerate(header) if name.startswith(" ") and name.strip()}
        self._padded_right = {index for index, name in enumerate(header) if name.endswith(" ") and name.strip()}
        always = self._nulls != {""} or bool(self._padded_left or self._padded_right)
        signs = re.compile(r'["\\]' if self._may_be_copy_text else r'""|\\N')
        raw: list[str] = []

        def noted() -> Iterator[str]:
            for line in lines:
                raw.append(line)
                yield line

        reader = csv.reader(noted(), delimiter=self._delimiter, strict=True, skipinitialspace=bool(self._padded_left))
        try:
            for cells in reader:
                text = "".join(raw)
                if header:
                    header = []
                    self._may_be_copy_text &= '"' not in text
                    yield number, cells
                elif always or (('"' in text or "\\" in text) and signs.search(text)):
                    yield number, list(self._exact_cells(cells, text))
                else:
                    yield number, [cell or None for cell in cells]
                number += len(raw)
                raw.clear()
        except csv.Error as error:
            cause = next((CAUSES[each] for each in CAUSES if each in str(error)), str(error))
            raise Problem(number, cause + f"; {WHICH_FORMAT}" * self._may_be_copy_text) from None

    def _exact_cells(self, cells: list[str], text: str) -> Iterator[Any]:
        """Yield the cells, finding each in the raw text to see how it was quoted and padded."""
        at = 0
        for index, cell in enumerate(cells):
            start = at
            while self._padded_left and text.startswith(" ", at):
                at += 1
            spaces, is_quoted = text[start:at], text.startswith('"', at)
            at += len(cell) + (2 + cell.count('"') if is_quoted else 0) + 1
            if not is_quoted:
                cell = cell if index in self._padded_left else spaces + cell
                cell = cell.rstrip(" ") if index in self._padded_right else cell
            if not is_quoted and cell in self._nulls:
                yield None
            elif self._may_be_copy_text and (
                not NEEDS_QUOTES.search(cell) if is_quoted else cell == COPY_NULL or COPY_ESCAPED.fullmatch(cell)
            ):
                yield Unreadable(f"{quoted(text[start : at - 1])} has two readings; {WHICH_FORMAT}")
            elif self._may_be_postgresql and not is_quoted and cell == COPY_NULL:
                yield Unreadable(r"\N may stand for a null; if so give --null '\N', or else --verbatim")
            else:
                yield cell


def read_copy_text(lines: Iterable[str], grid: Grid) -> Iterator[Header | Row | Problem]:
    header, rows = grid.split(_split_copy_text(lines, grid.layout.delimiter or "\t", {COPY_NULL, *grid.layout.nulls}))
    template = Header(0, (), has_nulls=True, may_hold_bytea=not grid.layout.verbatim)
    yield from grid.rows(header, rows, template, verbatim=True)


def _split_copy_text(lines: Iterable[str], delimiter: str, nulls: Collection[str]) -> Iterator[Line]:
    meanings = COPY_CONTROLS | {delimiter: delimiter}
    cell_and_delimiter = re.compile(r"((?:[^\\{0}]|\\.)*+){0}".format(re.escape(delimiter)))

    def unescaped(cell: str) -> str:
        try:
            return COPY_ESCAPE.sub(lambda match: meanings[match[1]], cell) if "\\" in cell else cell
        except KeyError:
            return Unreadable(
                f"{quoted(cell)} has a backslash that COPY would have doubled; for CSV, give --format csv"
            )

    has_ended = False
    for number, line in enumerate(lines, 1):
        text = line.rstrip("\r\n")
        if has_ended and text:
            raise Problem(number, f"text follows {COPY_END}, which ends the data; keep one table's rows in the file")
        if text == COPY_END:
            has_ended = True
        elif text:
            cells = cell_and_delimiter.findall(text + delimiter) if f"\\{delimiter}" in text else text.split(delimiter)
            yield number, [None if cell in nulls else unescaped(cell) for cell in cells]
