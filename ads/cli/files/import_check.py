"""Turn rows into records, and find whatever the service would refuse in them before any is written."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from ads.cli.files import documents
from ads.cli.files.headers import ColumnMap, Matcher
from ads.cli.files.records import (
    DOCUMENTS,
    VALUE,
    FieldPath,
    Header,
    Literal,
    Problem,
    Problems,
    Record,
    Row,
    Unreadable,
    quoted,
    size_in_bytes,
)
from ads.cli.files.spellings import BYTEA, Spellings, read_bytea
from ads.model.errors import Refusal
from ads.model.json_values import checked_object, decode_new
from ads.model.limits import KEY_BYTES, VALUE_BYTES, Limits
from ads.model.requests import Scalar, size_of
from ads.model.spellings import IS_VALID
from ads.protocol.markup import NOT_XML

HEADERS_KEPT = 1000
LONGEST_TTL = timedelta(days=36525)
DEPTH = Limits().request_depth
TOTAL_LABEL = re.compile(r"\s*(?:(?:grand )?totals?|sum|summe|gesamt|totale|totaal)\s*:?\s*", re.IGNORECASE)


class Check:
    def __init__(self, matcher: Matcher, spellings: Spellings) -> None:
        self._matcher, self._shape, self._spellings = matcher, matcher.shape, spellings
        self.rows = 0
        self.last: Record | None = None
        self.problems = Problems()

    def records(self, parsed: Iterable[Header | Row | Problem]) -> Iterator[Record]:
        """Yield the records. They may be written only if `problems` is still empty after the last one."""
        # A temporary database spills to disk, whereas a set of a million keys would fill memory.
        with closing(sqlite3.connect("")) as keys:
            keys.execute("CREATE TABLE seen (key PRIMARY KEY, line) WITHOUT ROWID")
            try:
                for row, column_map in self._mapped_rows(parsed):
                    self.rows += 1
                    self.last = record = self._record(row, column_map, keys)
                    if not self.problems.count:
                        yield record
            except Problem as problem:
                self.problems.note(problem)
                return
            except sqlite3.OperationalError as error:
                raise OSError(f"the temporary list of keys cannot be kept: {error}") from None
        # These come first, because a wrong column explains many wrong rows.
        about_columns = [*self._matcher.final_problems(), *self._unused_options()]
        self.problems.first[:0] = about_columns
        self.problems.count += len(about_columns)

    def _unused_options(self) -> Iterator[Problem]:
        """Report spelling options that apply to no column, which without a schema's types would be ignored silently."""
        spellings, seen_types = self._spellings, self._matcher.types_seen
        if self._matcher.knows_types or not self.rows:
            return
        if (spellings.date_format or spellings.timezone) and "datetime" not in seen_types:
            yield Problem(1, "--date-format and --timezone apply to no column; name one with --type NAME=datetime")
        if spellings.decimal_mark == "," and not seen_types & {"decimal", "integer"}:
            yield Problem(1, "--decimal-mark applies to no column; name one with --type NAME=decimal")

    def _mapped_rows(self, parsed: Iterable[Header | Row | Problem]) -> Iterator[tuple[Row, ColumnMap]]:
        known: dict[tuple[str, ...], ColumnMap] = {}
        column_map = ColumnMap(Header(0, ()))
        for each in parsed:
            if isinstance(each, Row):
                if not column_map.problems:
                    yield each, column_map
            elif isinstance(each, Problem):
                self.problems.note(each)
            elif each.names in known:
                column_map = known[each.names]
            else:
                if len(known) == HEADERS_KEPT:
                    known.clear()
                column_map = known[each.names] = self._matcher.map_header(each)
                for problem in column_map.problems:
                    self.problems.note(problem)

    def _record(self, row: Row, column_map: ColumnMap, keys: sqlite3.Connection) -> Record:
        record, names = Record("", {}, None, row.line), column_map.header.names
        if column_map.key is not None:
            try:
                record.key = _key(row.cells[column_map.key], row.line, keys)
            except ValueError as error:
                self.problems.note(Problem(row.line, str(error), names[column_map.key]))
        self._fill(record, row, column_map)
        if (size := size_in_bytes(record.cells)) > VALUE_BYTES:
            largest = max(record.cells, key=lambda name: size_of(record.cells[name]))
            self.problems.note(Problem(row.line, f"the row has {size:,} bytes, and the limit is 4 MiB", largest))
        if column_map.expires is not None:
            try:
                record.expires = self._expiry(row.cells[column_map.expires])
            except ValueError as error:
                self.problems.note(Problem(row.line, str(error), names[column_map.expires]))
        return record

    def _fill(self, record: Record, row: Row, column_map: ColumnMap) -> None:
        fields: list[tuple[FieldPath, object]] = []
        cleared = []
        for column in column_map.columns:
            cell, kind = row.cells[column.index], column.type
            try:
                if column_map.are_fields and _is_json_null(cell):
                    fields.append((column.path, None))
                elif (value := None if cell is None else self._value(cell, kind, column_map)) is None:
                    if column_map.are_fields or not self._shape.has_one_value:
                        cleared.append(column.path)
                    elif column_map.header.has_nulls or self._shape is DOCUMENTS:
                        raise ValueError("it cannot be null; give it a value, or remove the row")
                    else:
                        record.cells[VALUE] = ""
                elif not column_map.are_fields:
                    # The spool would keep a subclass of str as an object, which is much slower.
                    record.cells[column.path[0]] = str(value) if type(value) is Literal else value
                elif isinstance(value, bytes):
                    raise ValueError("a document cannot hold bytes; --verbatim keeps the cell as text")
                else:
                    fields.append((column.path, documents.as_field(kind, value)))
            except (ValueError, Refusal) as error:
                self.problems.note(Problem(row.line, str(error), column_map.header.names[column.index]))
        if cleared:
            record.cleared = tuple(cleared)
        if column_map.are_fields:
            try:
                record.cells[VALUE] = _checked_xml_text(checked_object(documents.assembled(fields), DEPTH))
            except (ValueError, Refusal) as error:
                self.problems.note(Problem(row.line, str(error)))

    def _value(self, cell: Scalar, kind: str | None, column_map: ColumnMap) -> Scalar | None:
        """Convert a cell to its column's type, or raise ValueError or Refusal with the cause."""
        if type(cell) is Unreadable:
            raise ValueError(cell)
        if isinstance(cell, bytes):
            if kind not in (None, "string", "bytes"):
                raise ValueError(f"a column of the type {kind} cannot hold bytes")
            return cell
        if kind is None or kind == "string":
            if column_map.are_fields:
                return cell
            if not kind and column_map.header.may_hold_bytea and cell.startswith("\\x") and BYTEA.fullmatch(cell):
                advice = "give --type 'NAME=bytes' for this column, or --type 'NAME=string' to keep the text"
                raise ValueError(f"{quoted(cell)} may be PostgreSQL's spelling of bytes; {advice}")
            return _checked_xml_text(cell)
        if not cell or cell.isspace() or cell in self._spellings.nulls:
            return None
        if kind == "bytes":
            return read_bytea(cell)
        if kind != "json":
            return self._spellings.read(kind, cell, column_map.header.may_group_with_points)
        if self._shape is DOCUMENTS and not column_map.are_fields:
            if not cell.lstrip().startswith("{"):
                raise ValueError(f"{quoted(cell)} is not a JSON object; to make the column a field, give --fields")
            return _checked_xml_text(checked_object(cell, DEPTH))
        try:
            decode_new(str(cell))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"{quoted(cell)} is not JSON: {error}") from None
        return _checked_xml_text(cell.strip())

    def _expiry(self, cell: Scalar | None) -> datetime | None:
        if isinstance(cell, Unreadable):
            raise ValueError(cell)
        if not cell or cell.isspace() or cell in self._spellings.nulls or _is_json_null(cell):
            return None
        text = cell if isinstance(cell, str) else repr(cell)
        try:
            spelt = replace(self._spellings, date_format=None).read("datetime", text)
        except ValueError:
            spelt = self._spellings.read("datetime", text)
        if not (expires := datetime.fromisoformat(spelt)).tzinfo:
            raise ValueError(f"{quoted(text)} has no zone; write it like 2027-01-31T09:00:00Z, or give --timezone")
        if expires - datetime.now(UTC) > LONGEST_TTL:
            raise ValueError("an item can expire at most 100 years from now; leave the cell empty for no expiry")
        return expires


def _is_json_null(cell: Scalar | None) -> bool:
    return type(cell) is Literal and cell == "null"


def _checked_xml_text(text: str) -> str:
    if not text.isprintable() and (found := NOT_XML.search(text)):
        advice = "remove it" + ", or give --encoding utf-16-le if the file is that" * (found[0] == "\0")
        raise ValueError(f"text cannot hold U+{ord(found[0]):04X}, which XML cannot carry; {advice}")
    return text


def _key(key: Scalar | None, line: int, keys: sqlite3.Connection) -> str:
    if type(key) is not str and isinstance(key, str):
        key = _plain_key(key)
    if not key or isinstance(key, bytes):
        raise ValueError("a key must be text, and cannot be empty")
    if size_of(_checked_xml_text(key)) > KEY_BYTES:
        raise ValueError(f"the key has {size_of(key):,} bytes, and the limit is {KEY_BYTES:,}")
    if not keys.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (key, line)).rowcount:
        (first,) = keys.execute("SELECT line FROM seen WHERE key = ?", (key,)).fetchone()
        raise ValueError(f"the key {quoted(key)} is also on line {first}; remove one of the rows")
    return key


def _plain_key(cell: str) -> str:
    """Return the text of a number, boolean or date, or "" for a value that cannot be a key."""
    if isinstance(cell, Unreadable):
        raise ValueError(cell)
    return "" if cell == "null" or cell.startswith(("{", "[")) else str(cell)


def total_row(last: Record, portions: Iterable[list[Record]], *, may_be_exported: bool) -> Problem | None:
    """Report a last row that is labelled as a total and sums a column above it, since it would pass for an item."""
    if not TOTAL_LABEL.fullmatch(last.key):
        return None
    sums: defaultdict[str, Decimal] = defaultdict(Decimal)
    previous, is_sorted = "", True
    for portion in portions:
        for record in portion:
            previous, is_sorted = record.key, is_sorted and previous < record.key
            for name, number in _numbers(record).items() if record.line != last.line else ():
                sums[name] += number
    # Export writes its rows in the order of their keys, and each of them is an item.
    if (may_be_exported and is_sorted) or not any(sums[name] == it != 0 for name, it in _numbers(last).items()):
        return None
    advice = "give --skip-footer 1 to leave it out, or --skip-footer 0 to import it"
    return Problem(last.line, f"the row {quoted(last.key)} adds up those above it; {advice}")


def _numbers(record: Record) -> dict[str, Decimal]:
    cells = ((name, cell) for name, cell in record.cells.items() if isinstance(cell, str) and len(cell) < 100)
    return {name: Decimal(cell) for name, cell in cells if IS_VALID["decimal"](cell)}
