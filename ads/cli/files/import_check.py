"""Finds whatever the service would refuse in a file, before any of it is written."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta

from ads.cli.files.headers import Choices, Places, locate
from ads.cli.files.records import Cells, Header, Problem, Record, Row, Shape, quoted
from ads.cli.files.spellings import Spellings
from ads.model.errors import Refusal
from ads.model.json_values import checked_object
from ads.model.limits import KEY_BYTES, VALUE_BYTES, Limits
from ads.model.requests import Scalar, size_of
from ads.render.markup import NOT_XML

PROBLEMS_KEPT = 20
HEADERS_KEPT = 1000
LONGEST_TTL = timedelta(days=36525)


class Check:
    def __init__(self, shape: Shape, choices: Choices, spellings: Spellings) -> None:
        self._shape, self._choices, self._spellings = shape, choices, spellings
        self.rows = 0
        self.problem_count = 0
        self.problems: list[Problem] = []
        """The first few."""

    def records(self, parts: Iterable[Header | Row | Problem]) -> Iterator[Record]:
        """They are fit to write only if there is no problem once the last one has come."""
        # A nameless database spills to disk, where a set of a million keys would fill memory.
        with closing(sqlite3.connect("")) as keys:
            keys.execute("CREATE TABLE seen (key PRIMARY KEY, line) WITHOUT ROWID")
            try:
                for row, places in self._placed(parts):
                    self.rows += 1
                    record = self._record(row, places, keys)
                    if not self.problem_count:
                        yield record
            except Problem as problem:
                self._note(problem)
            except sqlite3.OperationalError as error:
                raise OSError(f"the temporary list of keys cannot be kept: {error}") from None

    def _placed(self, parts: Iterable[Header | Row | Problem]) -> Iterator[tuple[Row, Places]]:
        known: dict[tuple[str, ...], Places] = {}
        names: tuple[str, ...] = ()
        for part in parts:
            if isinstance(part, Row):
                yield part, known[names]
            elif isinstance(part, Problem):
                self._note(part)
            elif (names := part.names) not in known:
                if len(known) == HEADERS_KEPT:
                    known.clear()
                known[names] = locate(part, self._shape, self._choices)

    def _note(self, problem: Problem) -> None:
        self.problem_count += 1
        if len(self.problems) < PROBLEMS_KEPT:
            self.problems.append(problem)

    def _record(self, row: Row, places: Places, keys: sqlite3.Connection) -> Record:
        record, names = Record("", {}, None, row.line), places.header.names
        if places.key is not None:
            try:
                record.key = _key(row.cells[places.key], row.line, keys)
            except ValueError as error:
                self._note(Problem(row.line, str(error), names[places.key]))
        record.cells = self._cells(row, places)
        if places.expires is not None:
            try:
                record.expires = _expiry(row.cells[places.expires])
            except ValueError as error:
                self._note(Problem(row.line, str(error), names[places.expires]))
        return record

    def _cells(self, row: Row, places: Places) -> Cells:
        cells: Cells = {}
        for place, name, kind in places.columns:
            value = row.cells[place]
            try:
                if value is None:
                    if self._shape.every_column_needed:
                        raise ValueError("it cannot be null")
                elif kind == "string":
                    cells[name] = value if isinstance(value, bytes) else _carried(value)
                elif isinstance(value, bytes):
                    raise ValueError(f"a column of the type {kind} cannot hold bytes")
                elif kind == "json":
                    cells[name] = _carried(checked_object(value, Limits().request_depth))
                elif text := value.strip():
                    cells[name] = self._spellings.read(kind, text, places.header.may_group_with_points)
            except (ValueError, Refusal) as error:
                self._note(Problem(row.line, str(error), places.header.names[place]))
        if (size := sum(map(size_of, cells.values()))) > VALUE_BYTES:
            largest = max(cells, key=lambda name: size_of(cells[name]))
            self._note(Problem(row.line, f"the row has {size:,} bytes, and the limit is 4 MiB", largest))
        return cells


def _carried(text: str) -> str:
    if not text.isprintable() and (found := NOT_XML.search(text)):
        raise ValueError(f"text cannot hold U+{ord(found[0]):04X}, which XML cannot carry")
    return text


def _key(key: Scalar | None, line: int, keys: sqlite3.Connection) -> str:
    if not key or isinstance(key, bytes):
        raise ValueError("a key must be text, and cannot be empty")
    if size_of(_carried(key)) > KEY_BYTES:
        raise ValueError(f"the key has {size_of(key):,} bytes, and the limit is {KEY_BYTES:,}")
    if not keys.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (key, line)).rowcount:
        (first,) = keys.execute("SELECT line FROM seen WHERE key = ?", (key,)).fetchone()
        raise ValueError(f"the key {quoted(key)} is also on line {first}")
    return key


def _expiry(cell: Scalar | None) -> datetime | None:
    if not cell:
        return None
    try:
        expires = datetime.fromisoformat(str(cell).strip())
    except ValueError:
        expires = None
    if not expires or not expires.tzinfo:
        raise ValueError(f"{quoted(str(cell))} is not a time with its zone, such as 2027-01-31T09:00:00Z")
    if expires - datetime.now(UTC) > LONGEST_TTL:
        raise ValueError("an item can expire at most 100 years from now")
    return expires
