"""Read one sheet of an Excel or LibreOffice workbook with python-calamine."""

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import BinaryIO

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotLoaded,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from ads.cli.files.grids import Grid, Line
from ads.cli.files.records import DateCell, Header, Literal, Problem, Row, Unreadable, quoted

DIGITS = 15
"""A spreadsheet shows and keeps this many digits of a number. The rest is the noise of binary fractions."""
MERGED = Unreadable("the cell is merged with another; unmerge them, and give each its value")


def read(file: BinaryIO, grid: Grid) -> Iterator[Header | Row | Problem]:
    try:
        sheet = _sheet(CalamineWorkbook.from_filelike(io.BytesIO(file.read())), grid.layout.sheet)
    except CalamineError as error:
        advice = "save it as .xlsx without a password, or give --format csv if it is text"
        raise Problem(1, f"the workbook cannot be read ({error}); {advice}") from None
    header, rows = grid.split(_lines(sheet, {"", *grid.layout.nulls}))
    yield from grid.rows(header, _with_merges(rows, sheet), Header(0, ()), verbatim=grid.layout.verbatim)


def _sheet(book: CalamineWorkbook, name: str | None) -> CalamineSheet:
    """Return the sheet that the user named, or else the only visible one that holds anything."""
    if name is None:
        names = [
            each.name
            for each in book.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
        ]
    else:
        names = [each for each in book.sheet_names if each.casefold() == name.casefold()]
    sheets = [_loaded(book, each) for each in names]
    if len(filled := [sheet for sheet in sheets if sheet.start] or sheets[:1]) != 1:
        cause = "the workbook has several sheets" if name is None else f"there is no sheet {quoted(name)}"
        raise Problem(1, f"{cause}; give --sheet with one of {', '.join(map(quoted, book.sheet_names))}")
    return filled[0]


def _loaded(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _lines(sheet: CalamineSheet, nulls: Collection[str]) -> Iterator[Line]:
    # The library leaves out the empty columns on the left, but not the empty rows at the top.
    margin = [None] * (sheet.start or (0, 0))[1]
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for number, values in enumerate(rows, 1):
        yield number, [*margin, *[_cell(value, nulls) for value in values]]


def _with_merges(lines: Iterator[Line], sheet: CalamineSheet) -> Iterator[Line]:
    """Mark merged cells as unreadable. Only the first keeps the value, so the others would pass for empty."""
    merges = []
    with suppress(MergedCellsNotLoaded, MergedCellsNotSupported):
        merges = sorted(sheet.merged_cell_ranges, reverse=True)
    begun = []
    for number, cells in lines:
        while merges and merges[-1][0][0] < number:
            begun.append(merges.pop())
        begun = [merge for merge in begun if number - 1 <= merge[1][0]]
        for (top, left), (_, right) in begun if any(cells) else ():
            for index in range(left + (top == number - 1), min(right + 1, len(cells))):
                cells[index] = MERGED
        yield number, cells


def _cell(value: object, nulls: Collection[str]) -> str | None:
    match value:
        case str():
            return None if value in nulls else value
        case bool():
            return Literal(str(value).lower())
        case int() | float() if abs(value) < 10**DIGITS:
            return Literal(f"{Decimal(f'{value:.{DIGITS}g}'):f}")
        case int() | float():
            return Unreadable(
                f"{value} may have lost all but {DIGITS} digits; format the column as text, and enter it again"
            )
        case date():
            return DateCell(value.isoformat())
        case timedelta():
            hours, rest = divmod(abs(value), timedelta(hours=1))
            return f"{'-' * (value < timedelta())}{hours:02}{str(rest)[1:]}"
        case CellError() if value.value in nulls:
            return None
        case CellError():
            return Unreadable(f"the formula gives {value.value}; correct it, or give --null '{value.value}'")
    return str(value)
