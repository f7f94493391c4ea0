"""CSV, as spreadsheets save and open it."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

from ads.cli.files.csv_cells import BYTES, from_cell, to_cell, unguarded
from ads.cli.files.records import EXPIRES, Header, Problem, Record, Row, Shape, quoted
from ads.cli.files.scratch_files import spooled
from ads.cli.files.text_lines import LONGEST_LINE
from ads.model.column_types import IS_VALID
from ads.model.requests import Scalar

DELIMITERS = ",;\t"
SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
QUOTED = re.compile(r'"[^"]*"?')

CAUSES = {
    "unexpected end": "a quote is never closed",
    "field limit": "a cell is too long, or a quote is never closed",
    "expected after": 'text follows a closing quote; inside quotes, a quote is written ""',
}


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
        if value is None or (value == "" and shape.every_column_needed):
            return ""
        if kind in ("integer", "decimal") and isinstance(value, str) and IS_VALID[kind](value):
            return value
        return to_cell(value)

    # The header depends on every row.
    with spooled(surveyed()) as portions:
        writer = csv.writer(codecs.getwriter("utf-8")(file))
        writer.writerow(map(to_cell, [key_name, *types, *[EXPIRES] * any_expires]))
        for record in chain.from_iterable(portions):
            row = [to_cell(record.key), *[spelt(record.cells.get(name), kind) for name, kind in types.items()]]
            if any_expires:
                row.append(record.expires.isoformat() if record.expires else "")
            writer.writerow(row)


class Reader:
    def __init__(self, shape: Shape, delimiter: str | None = None, verbatim: bool = False) -> None:
        self._empty = "" if shape.every_column_needed else None
        self._delimiter = delimiter
        self._verbatim = verbatim
        self.decoded = 0
        """How many cells lost a guard or became bytes."""

    def read(self, lines: Iterator[str]) -> Iterator[Header | Row | Problem]:
        first, header_text, delimiter = self._find_header(lines)
        csv.field_size_limit(LONGEST_LINE)
        reader = csv.reader(chain([header_text], lines), delimiter=delimiter, strict=True)
        line = first
        try:
            names = next(reader)
            named = [place for place, name in enumerate(names) if name.strip()]
            nameless = [place for place, name in enumerate(names) if not name.strip()]
            header = tuple(names[place] if self._verbatim else unguarded(names[place]) for place in named)
            yield Header(line, header, may_group_with_points=delimiter != ",")
            line = first + reader.line_num
            for cells in reader:
                if not any(cells) or (len(cells) == 1 < len(named) and cells[0].isspace()):
                    pass
                elif not max(named[-1:], default=0) < len(cells) <= len(names):
                    advice = f"; a cell that holds {delimiter!r} needs quotes" * (len(cells) > len(names))
                    yield Problem(line, f"the header has {len(names)} cells and this row {len(cells)}{advice}")
                elif stray := [place for place in nameless if place < len(cells) and cells[place].strip()]:
                    yield Problem(line, f"{quoted(cells[stray[0]])} has no name in the header", str(stray[0] + 1))
                else:
                    yield self._row(line, header, [cells[place] for place in named] if nameless else cells)
                line = first + reader.line_num
        except csv.Error as error:
            raise Problem(line, next((CAUSES[each] for each in CAUSES if each in str(error)), str(error))) from None

    def _find_header(self, lines: Iterator[str]) -> tuple[int, str, str]:
        """Its number, its text and the delimiter."""
        delimiter = self._delimiter
        for number, text in enumerate(lines, 1):
            if declared := SEP_LINE.fullmatch(text.rstrip("\r\n")):
                delimiter = delimiter or declared[1]
            elif text.startswith(("{", "[{")):
                raise Problem(number, "this looks like JSON; for JSON Lines, give --format jsonl")
            elif text.strip(DELIMITERS + ' "\r\n'):
                # No column's name holds a delimiter, so the header settles which one it is.
                found = [each for each in DELIMITERS if each in QUOTED.sub("", text)]
                if len(found) > 1 and not delimiter:
                    raise Problem(number, f"the header holds {' and '.join(map(repr, found))}; give --delimiter")
                return number, text, delimiter or "".join(found) or ","
        raise Problem(1, "the file is empty; CSV begins with a header that names the columns")

    def _row(self, line: int, header: tuple[str, ...], cells: list[str]) -> Row | Problem:
        values: list[Scalar | None] = [cell or self._empty for cell in cells]
        if not self._verbatim and ("'" in (whole := "".join(cells)) or BYTES in whole):
            for place, cell in enumerate(cells):
                try:
                    value = from_cell(cell)
                except ValueError:
                    return Problem(line, f"what follows {BYTES} is not base64; --verbatim keeps text", header[place])
                if isinstance(value, bytes) or value != cell:
                    values[place] = value
                    self.decoded += 1
        return Row(line, values)
