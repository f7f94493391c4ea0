"""Find the header and rows in CSV, COPY text or a workbook, and add or undo the marks that export puts in cells."""

import base64
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ads.cli.files.records import Header, Problem, Row, Unreadable, quoted
from ads.model.requests import Scalar

HEADER_SEARCH_LINES = 50
BYTES = "$base64:"

# A spreadsheet that splits on another delimiter ignores the quotes, so a cell can begin after any delimiter or line
# end. What it may skip there includes the apostrophe, so adding guards never changes where guards are needed.
_SKIPPED = r"""(?:[^\S\t\r\n]|['"\u200b\ufeff])*+"""
_SIGNS = r"=+\-@\t\uff1d\uff0b\uff0d\uff20"
_AT_START = rf"{_SKIPPED}[{_SIGNS}\r]|'*+(?:\Z|{re.escape(BYTES)})"
_GUARD_POSITION = rf"\A{{0}}(?={_AT_START})|(?<=[,;\t\r\n]){{0}}(?={_SKIPPED}[{_SIGNS}])"
UNGUARDED = re.compile(_GUARD_POSITION.format(""))
GUARD = re.compile(_GUARD_POSITION.format("'"))

Line = tuple[int, list[Any]]
"""This pairs a row's first line number with its cells. A cell is text, or None if it is null."""


class Layout(Struct, frozen=True, kw_only=True):
    """These are the user's options about the file's layout."""

    delimiter: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    skip_footer: int = 0

    nulls: Collection[str] = ()
    """The file writes these texts for a null."""

    columns: Sequence[str] = ()
    """These name the columns of a file that has no header."""

    verbatim: bool | None = None
    """True keeps the marks that export puts in cells, and False undoes them. None leaves it to the file's form."""

    is_csv: bool = False
    """This is true if the file's name or an option says CSV, which rules out PostgreSQL's text format."""


class Grid:
    def __init__(self, layout: Layout, is_known: Callable[[str], bool]) -> None:
        self.layout = layout
        self._is_known = is_known
        self.header_below_title: int | None = None
        """This is the header's line number, if the header was found below other text."""
        self.may_be_exported = False
        self.decoded = 0
        """This counts the cells that lost a guarding apostrophe or became bytes."""

    def known_names(self, line: Line) -> int:
        return sum(self._is_known(name) for name in set(line[1]) if name)

    def header_among(self, first_lines: Iterable[Line]) -> Line | None:
        """Return the row that the user named, or else the first of those that name the most known columns."""
        filled = (line for line in first_lines if _filled(line))
        if self.layout.header_row:
            return next((line for line in filled if line[0] == self.layout.header_row), None)
        return max(filled, key=self.known_names, default=None)

    def split(self, lines: Iterator[Line]) -> tuple[Line, Iterator[Line]]:
        """Return the header and the rows below it."""
        if self.layout.columns:
            return (1, list(self.layout.columns)), lines
        first = list(islice(lines, self.layout.header_row or HEADER_SEARCH_LINES))
        if header := self.header_among(first):
            return header, chain(self._below(header, first), lines)
        if self.layout.header_row:
            raise Problem(self.layout.header_row, "--header-row names this line, but no row begins on it")
        raise Problem(1, "the file is empty; it must begin with a header that names the columns")

    def _below(self, header: Line, first_lines: list[Line]) -> list[Line]:
        """Return the lines below the header. Refuse a title that looks like a row of data."""
        index = first_lines.index(header)
        if not self.layout.header_row and any(map(_filled, first_lines[:index])):
            self.header_below_title = header[0]
            for above in takewhile(_filled, reversed(first_lines[:index])):
                if _filled(above) >= max(2, _filled(header)):
                    advice = "give --header-row with the line of the header"
                    raise Problem(above[0], f"this looks like a row, but line {header[0]} like the header; {advice}")
        return first_lines[index + 1 :]

    def rows(
        self, names: Line, lines: Iterable[Line], template: Header, *, verbatim: bool | None
    ) -> Iterator[Header | Row | Problem]:
        """Yield the header and then the rows. `template` is a header without names that describes the format."""
        header_line, all_names = names
        named = [index for index, name in enumerate(all_names) if name and name.strip()]
        nameless = [index for index in range(len(all_names)) if index not in named]
        header = tuple(str(all_names[index]) if verbatim else unguarded(all_names[index]) for index in named)
        yield replace(template, line=header_line, names=header)
        self.may_be_exported = verbatim is False
        if self.layout.skip_footer:
            lines = _without_footer(lines, self.layout.skip_footer)
        fewest, most = named[-1] + 1 if named else 0, len(all_names)
        for number, cells in lines:
            if not any(cells) or (len(cells) == 1 < len(named) and cells[0].isspace()):
                continue
            if not fewest <= len(cells) <= most:
                advice = "; a cell that holds the delimiter needs quotes" * (len(cells) > most)
                yield Problem(number, f"the header has {most} cells and this row {len(cells)}{advice}")
            elif nameless and (stray := [n for n in nameless if n < len(cells) and (cells[n] or "").strip()]):
                advice = f"name its column on line {header_line}, or give --header-row if that is not the header"
                yield Problem(
                    number, f"{quoted(cells[stray[0]])} has no name in the header; {advice}", str(stray[0] + 1)
                )
            else:
                cells = [cells[index] for index in named] if nameless else cells
                if not verbatim and ("'" in (joined := "".join(filter(None, cells))) or BYTES in joined):
                    cells = [cell and self._unmarked(cell, is_sure=verbatim is False) for cell in cells]
                yield Row(number, cells)

    def _unmarked(self, cell: str, *, is_sure: bool) -> str | bytes:
        if type(cell) is not str:
            return cell
        try:
            value = from_cell(cell)
        except ValueError:
            return Unreadable(f"what follows {BYTES} is not base64; --verbatim keeps it as text")
        if isinstance(value, str) and value == cell:
            return cell
        if not is_sure:
            advice = "give --verbatim to keep it as it stands, or --exported to undo the mark"
            return Unreadable(f"{quoted(cell)} may hold a mark of ads export; {advice}")
        self.decoded += 1
        return value


def _without_footer(lines: Iterable[Line], count: int) -> Iterator[Line]:
    """Leave out the last `count` rows that hold anything."""
    held: deque[Line] = deque()
    for line in lines:
        if any(line[1]):
            held.append(line)
            if len(held) > count:
                yield held.popleft()


def _filled(line: Line) -> int:
    return sum(1 for cell in line[1] if cell and not cell.isspace())


def to_cell(value: Scalar) -> str:
    """Spell a value as a cell that no spreadsheet runs. It is never empty, since that means an absent column."""
    if isinstance(value, bytes):
        return BYTES + base64.b64encode(value).decode()
    return value if value.isalnum() else UNGUARDED.sub("'", value)


def from_cell(cell: str) -> Scalar:
    """Undo `to_cell` exactly. Raise ValueError if the cell is marked as bytes but is not base64."""
    if cell.startswith(BYTES):
        return base64.b64decode(cell.removeprefix(BYTES), validate=True)
    return unguarded(cell)


def unguarded(cell: str) -> str:
    return GUARD.sub("", cell) if "'" in cell else cell
