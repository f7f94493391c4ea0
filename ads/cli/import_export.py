"""The commands that carry a table, entries or documents to and from a file."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, cast

from typer import Argument, BadParameter, Option

from ads.cli import output
from ads.cli.commands import (
    STANDARD_STREAM,
    Call,
    DataspaceName,
    Owner,
    Prefix,
    Private,
    TableName,
    command,
    fail,
    group,
)

if TYPE_CHECKING:
    from ads.cli.files.import_check import Check
    from ads.cli.files.import_load import Tally
    from ads.cli.files.records import Record, Shape
    from ads.client import Sync
    from ads.client.spaces import Space

app = group()


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


EXTENSIONS = {".csv": Format.CSV, ".jsonl": Format.JSONL, ".ndjson": Format.JSONL}
FormatOption = Annotated[Format | None, Option("--format", case_sensitive=False, help="Default: by the extension.")]


def _open(
    call: Call, name: str, table: str | None, owner: str | None, private: bool | None
) -> "tuple[Space[Sync, Any], Shape]":
    from ads.cli.files.records import DOCUMENTS, ENTRIES, Shape
    from ads.client import AccessDenied

    data_type = call.client.data_type(name, owner=owner, private=private)
    if data_type != "column":
        if table:
            fail(f"{name} is a {data_type} dataspace, which has no tables; leave out --table")
        if data_type == "document":
            return call.client.documents(name, owner=owner, private=private, as_text=True), DOCUMENTS
        return call.client.entries(name, owner=owner, private=private), ENTRIES
    tables = {}
    with suppress(AccessDenied):
        tables = call.client.admin.dataspace(name, owner=owner, private=private).tables
    if not table or (tables and table not in tables):
        fail(f"name a table of {name} with --table" + f": {', '.join(tables)}" * bool(tables))
    types = {column: each.type for column, each in tables[table].items()} if tables else None
    return call.client.table(name, table, owner=owner, private=private), Shape(types)


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


@command(app, destroys=True)
def export(
    call: Call,
    dataspace: DataspaceName,
    file: Annotated[Path, Argument(metavar="[FILE]", help="- is standard output.")] = STANDARD_STREAM,
    table: TableName = None,
    prefix: Prefix = "",
    file_format: FormatOption = None,
    key_column: Annotated[str | None, Option(metavar="NAME", help="What to call the column of keys.")] = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Write a table, entries or documents as CSV or JSON Lines."""
    from ads.cli.files import csv_files, json_lines
    from ads.cli.files.records import EXPIRES, Record
    from ads.cli.files.scratch_files import whole_file

    to_file = file != STANDARD_STREAM
    usual = EXTENSIONS.get(file.suffix.lower()) if to_file else Format.JSONL if call.json else Format.CSV
    if not (file_format := file_format or usual):
        fail(f"{file} does not end in .csv or .jsonl; give --format")
    space, shape = _open(call, dataspace, table, owner, private)
    key_name, count = key_column or shape.key_name, 0
    taken = f"there is a column {key_name} already; give the keys another name with --key-column"
    if key_name in (EXPIRES, *(shape.types or ())):
        fail(taken)
    if to_file and file.is_file():
        call.confirm(f"Overwrite {file}?")

    def records() -> "Iterator[Record]":
        nonlocal count
        with output.progress("Exporting", shown=to_file or not sys.stdout.isatty()) as report:
            for item in output.reported(space.range(prefix), report):
                if key_name in (cells := shape.to_cells(item.value)):
                    fail(taken)
                count += 1
                yield Record(item.key, cells, item.expires)

    write = csv_files.write if file_format is Format.CSV else json_lines.write
    if not to_file:
        write(sys.stdout.buffer, records(), shape, key_name)
        sys.stdout.buffer.flush()
        return
    with whole_file(file) as sink:
        if file_format is Format.CSV:
            sink.write(codecs.BOM_UTF8)  # Without it, Excel assumes a legacy code page.
        write(sink, records(), shape, key_name)
    summary = f"Exported {_rows(count)} to {output.printable(str(file))}."
    call.show({"rows": count, "file": str(file), "format": file_format}, summary)


def _checked_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise BadParameter(f"{name} is not a text encoding; some are cp1252, cp1251, mac-roman, shift-jis") from None
    return name


def _checked_delimiter(text: str | None) -> str | None:
    if text in ("tab", r"\t"):
        return "\t"
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise BadParameter("give one character other than a quote, or the word tab")
    return text


@command(app, "import")
def import_file(
    call: Call,
    dataspace: DataspaceName,
    file: Annotated[Path, Argument(metavar="FILE", help="- is standard input.")],
    table: TableName = None,
    file_format: FormatOption = None,
    key_column: Annotated[str | None, Option(metavar="NAME", help="The column of keys. Default: key.")] = None,
    auto_key: Annotated[bool, Option("--auto-key", help="Give each row a new key.")] = False,
    skip_column: Annotated[list[str] | None, Option(metavar="NAME", help="Leave it out. May be repeated.")] = None,
    add: Annotated[bool, Option("--add", help="Keep items that exist, instead of replacing them.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the file, and write nothing.")] = False,
    encoding: Annotated[str, Option(callback=_checked_encoding, help="Unless the file has a BOM.")] = "utf-8",
    delimiter: Annotated[str | None, Option(callback=_checked_delimiter, help="Default: as in the header.")] = None,
    decimal_mark: Annotated[DecimalMark | None, Option(help="In decimal columns.")] = None,
    date_format: Annotated[str | None, Option(help="In datetime columns, such as '%d/%m/%Y %H:%M'.")] = None,
    verbatim: Annotated[bool, Option("--verbatim", help="Do not undo the marks that export puts in CSV.")] = False,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Read CSV or JSON Lines into a table, entries or documents. Writes nothing if any of the file is wrong."""
    from ads.cli.files import csv_files, json_lines
    from ads.cli.files.headers import Choices
    from ads.cli.files.import_check import Check
    from ads.cli.files.import_load import Tally, load
    from ads.cli.files.records import DOCUMENTS
    from ads.cli.files.scratch_files import spooled
    from ads.cli.files.spellings import Spellings
    from ads.cli.files.text_lines import read_lines

    if key_column and auto_key:
        fail("give --key-column or --auto-key, not both")
    space, shape = _open(call, dataspace, table, owner, private)
    if shape.types is None:
        output.complain("this token may not read the schema, so columns and types are checked only as rows are written")
    check = Check(shape, Choices(key_column, auto_key, skip_column or ()), Spellings(decimal_mark, date_format))
    csv_reader = csv_files.Reader(shape, delimiter, verbatim)
    is_json = (file_format or EXTENSIONS.get(file.suffix.lower())) is Format.JSONL
    with ExitStack() as stack:
        source = sys.stdin.buffer if file == STANDARD_STREAM else stack.enter_context(file.open("rb"))
        with output.progress("Checking") as report:
            lines = read_lines(cast(io.BufferedReader, source), encoding)
            parts = (
                json_lines.read(lines, skip_column or (), documents=shape is DOCUMENTS)
                if is_json
                else csv_reader.read(lines)
            )
            portions = stack.enter_context(spooled(check.records(output.reported(parts, report))))
        if check.problems:
            _refuse(call, check)
        if csv_reader.decoded:
            marks = "an apostrophe that guards against formulas, or $base64:"
            output.complain(f"undid export's marks ({marks}) in {csv_reader.decoded:,} of the cells; see --verbatim")
        tally = Tally(check.rows)
        if dry_run:
            call.show(tally, f"Checked {_rows(tally.rows)} and found nothing wrong. Nothing was written.")
            return
        with output.progress("Importing", tally.rows) as report:
            load(space, shape, portions, tally, add, report)
    _conclude(call, tally)


def _refuse(call: Call, check: "Check") -> NoReturn:
    for problem in check.problems:
        output.complain(str(problem))
    if call.json:
        problems = [{"line": each.line, "column": each.column, "cause": each.cause} for each in check.problems]
        call.show({"written": 0, "problem_count": check.problem_count, "problems": problems}, "")
    more = check.problem_count - len(check.problems)
    fail(f"and {more:,} more; " * bool(more) + "nothing was written")


def _conclude(call: Call, tally: "Tally") -> None:
    left = {"already there": tally.existing, "expired": tally.expired}
    notes = "".join(f" Left out {_rows(count)} as {why}." for why, count in left.items() if count)
    if call.json or not tally.error:
        call.show(tally, f"Imported {_rows(tally.written)}.{notes}")
    if tally.error:
        output.complain(f"line {tally.error_line}: {tally.error}")
        doubt = f", and perhaps up to {tally.in_doubt:,} more" * bool(tally.in_doubt)
        fail(f"stopped after writing {tally.written:,} of {_rows(tally.rows)}{doubt}.{notes}")
