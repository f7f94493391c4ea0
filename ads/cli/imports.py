"""This command reads a table, entries or documents from a file."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, BinaryIO, NoReturn, TypeVar

from typer import BadParameter, Option

from ads.cli import output
from ads.cli.commands import (
    Call,
    DataspaceName,
    InputFile,
    Owner,
    Private,
    TableName,
    command,
    fail,
    group,
    open_input,
)
from ads.cli.exports import EXTENSIONS
from ads.cli.items import open_with_schema
from ads.cli.output import rows

if TYPE_CHECKING:
    from ads.cli.files.grids import Grid
    from ads.cli.files.import_load import Tally
    from ads.cli.files.import_preview import Preview
    from ads.cli.files.records import Header, Problem, Problems, Row

T = TypeVar("T")
app = group()

TYPES = ("string", "integer", "decimal", "boolean", "datetime", "json", "bytes")


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    TEXT = "text"
    XLSX = "xlsx"
    XLS = "xls"
    ODS = "ods"


WORKBOOKS = {".xlsx": Format.XLSX, ".xlsm": Format.XLSX, ".xlsb": Format.XLSX, ".xls": Format.XLS, ".ods": Format.ODS}
FORMATS = {extension: Format(each) for extension, each in EXTENSIONS.items()} | WORKBOOKS


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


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


def _pairs(option: str, texts: list[str] | None, choices: tuple[str, ...] = ()) -> dict[str, str]:
    """Parse NAME=VALUE options at the last =, since a name in a file may hold one."""
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (each.strip() for each in text.rpartition("="))
        if not name or not value or (choices and value not in choices):
            wanted = f"one of {', '.join(choices)}" if choices else "the column or field"
            raise BadParameter(f"give the name in the file, = and {wanted}, not {text}", param_hint=option)
        if pairs.setdefault(name, value) != value:
            raise BadParameter(f"it is given twice for {name}", param_hint=option)
    return pairs


def _parsed(option: str, parse: Callable[[str], T], text: str | None) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise BadParameter(str(error), param_hint=option) from None


@command(app, "import")
def import_file(
    call: Call,
    dataspace: DataspaceName,
    file: InputFile,
    table: TableName = None,
    file_format: Annotated[
        Format | None,
        Option(
            "--format", case_sensitive=False, help="text is PostgreSQL's COPY. Default: by the extension, else csv."
        ),
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Erase the columns and fields that the file lacks.")] = False,
    add: Annotated[bool, Option("--add", help="Leave items that exist as they are.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would happen, and write nothing.")] = False,
    key_column: Annotated[str | None, Option(metavar="NAME", help="The column of keys. Default: key.")] = None,
    auto_key: Annotated[bool, Option("--auto-key", help="Give each row a new key.")] = False,
    mapped: Annotated[
        list[str] | None,
        Option("--map", metavar="NAME=COLUMN", help="Store it as this column or field. May be repeated."),
    ] = None,
    skip_column: Annotated[list[str] | None, Option(metavar="NAME", help="Leave it out. May be repeated.")] = None,
    types: Annotated[
        list[str] | None, Option("--type", metavar="NAME=TYPE", help=f"Read it as {', '.join(TYPES)}. May be repeated.")
    ] = None,
    fields: Annotated[bool, Option("--fields", help="Make a column called value a document's field too.")] = False,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet, in a workbook that has several.")] = None,
    header_row: Annotated[int | None, Option(min=1, metavar="LINE", help="Default: found below any title.")] = None,
    skip_footer: Annotated[int | None, Option(min=0, metavar="ROWS", help="Leave out the last rows.")] = None,
    columns: Annotated[str | None, Option(metavar="NAME,...", help="The names, for a file with no header.")] = None,
    encoding: Annotated[str, Option(callback=_checked_encoding, help="Unless the file has a BOM.")] = "utf-8",
    delimiter: Annotated[str | None, Option(callback=_checked_delimiter, help="Default: as in the header.")] = None,
    null: Annotated[list[str] | None, Option(metavar="TEXT", help="Stands for no value. May be repeated.")] = None,
    decimal_mark: Annotated[DecimalMark | None, Option(help="In numbers.")] = None,
    date_format: Annotated[str | None, Option(help="In datetime columns, such as '%d/%m/%Y %H:%M'.")] = None,
    timezone: Annotated[
        str | None,
        Option("--timezone", "--time-zone", metavar="ZONE", help="Of times without an offset, such as Europe/Berlin."),
    ] = None,
    verbatim: Annotated[
        bool | None, Option("--verbatim/--exported", help="Keep or undo the marks that export puts in CSV.")
    ] = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Read CSV, JSON Lines, a workbook or PostgreSQL's COPY into a table, entries or documents.

    Columns that the file lacks are kept. Writes nothing if any of the file is wrong.
    """
    from ads.cli.files.datetimes import DateFormat, zone_named
    from ads.cli.files.file_io import spooled
    from ads.cli.files.grids import Grid, Layout
    from ads.cli.files.headers import Choices, Matcher
    from ads.cli.files.import_check import Check, total_row
    from ads.cli.files.import_load import Loader, Mode, Tally
    from ads.cli.files.import_preview import Preview, allowed_operations
    from ads.cli.files.records import DOCUMENTS
    from ads.cli.files.spellings import Spellings, null_markers

    file_format = file_format or FORMATS.get(file.suffix.lower())
    for clash, message in [
        (key_column and auto_key, "give --key-column or --auto-key, not both"),
        (add and replace, "give --add or --replace, not both"),
        (columns and header_row, "give --columns or --header-row, not both; --map renames a column"),
        (sheet and file_format not in WORKBOOKS.values(), "only a workbook has sheets; give --format xlsx"),
        (
            file_format is Format.JSONL and (columns or header_row or skip_footer),
            "JSON Lines takes no --columns, --header-row or --skip-footer",
        ),
    ]:
        if clash:
            fail(message)
    mode = Mode.KEEP if add or auto_key else Mode.REPLACE if replace else Mode.UPDATE
    spellings = Spellings(
        decimal_mark,
        _parsed("--date-format", DateFormat, date_format),
        _parsed("--timezone", zone_named, timezone),
        null or (),
    )
    choices = Choices(
        key_column=key_column,
        auto_key=auto_key,
        skipped=skip_column or (),
        as_fields=fields,
        mapped=_pairs("--map", mapped),
        types=_pairs("--type", types, TYPES),
    )
    layout = Layout(
        delimiter=delimiter,
        sheet=sheet,
        header_row=header_row,
        skip_footer=skip_footer or 0,
        nulls=null_markers(null or ()),
        columns=next(csv.reader([" ".join((columns or "").splitlines())])),
        verbatim=verbatim,
        is_csv=file_format is Format.CSV,
    )

    target = open_with_schema(call, dataspace, table, owner, private)
    if fields and target.shape is not DOCUMENTS:
        fail(f"--fields is for documents, which {dataspace} does not hold")
    allowed = allowed_operations(call.client, {"dataspace": dataspace, "owner": owner, "private": private}, table)
    if not allowed & mode.operations:
        fail(f"AccessDenied: this import needs {mode.rights} in data-crud, which this token does not hold")
    if target.shape.types is None:
        output.complain("this token may not read the schema, so columns and types are checked only as rows are written")

    matcher = Matcher(target.shape, choices, target.definition.json_schema if target.definition else None)
    grid, check = Grid(layout, matcher.is_known), Check(matcher, spellings)
    with ExitStack() as stack:
        source = stack.enter_context(open_input(file))
        with output.progress("Checking") as report:
            parsed = parse_file(source, file_format, encoding, grid, documents=target.shape is DOCUMENTS)
            portions = stack.enter_context(spooled(check.records(output.reported(parsed, report))))
        may_end_in_totals = skip_footer is None and file_format not in (Format.JSONL, Format.TEXT)
        if (
            may_end_in_totals
            and check.last
            and (problem := total_row(check.last, portions(), may_be_exported=grid.may_be_exported))
        ):
            check.problems.note(problem)
        preview = Preview(target, mode, allowed, check.rows, check.problems)
        if not check.problems.count and (dry_run or preview.may_find_problems):
            with output.progress("Comparing", check.rows) as report:
                preview.run(portions(), report)
        if check.problems.count:
            _report_problems(call, check.problems)
        _report_guesses(grid)
        if dry_run:
            _report_dry_run(call, preview)
            return
        with output.progress("Importing", check.rows) as report:
            Loader(target.space, target.shape, mode, allowed, tally := Tally(check.rows)).load(portions(), report)
    _report_result(call, tally)


def parse_file(
    source: BinaryIO, file_format: Format | None, encoding: str, grid: "Grid", *, documents: bool
) -> "Iterator[Header | Row | Problem]":
    from ads.cli.files import csv_files, json_lines
    from ads.cli.files.file_io import read_lines

    if file_format in WORKBOOKS.values():
        from ads.cli.files import workbooks

        return workbooks.read(source, grid)
    lines = read_lines(source, encoding)
    if file_format is Format.JSONL:
        return json_lines.read(lines, documents=documents)
    return csv_files.read_copy_text(lines, grid) if file_format is Format.TEXT else csv_files.read(lines, grid)


def _report_problems(call: Call, problems: "Problems") -> NoReturn:
    for problem in problems.first:
        output.complain(str(problem))
    if call.json:
        listed = [{"line": each.line, "column": each.column, "cause": each.cause} for each in problems.first]
        call.show({"written": 0, "problem_count": problems.count, "problems": listed}, "")
    more = problems.count - len(problems.first)
    fail(f"and {more:,} more; " * bool(more) + "nothing was written")


def _report_guesses(grid: "Grid") -> None:
    if grid.header_below_title:
        output.complain(f"took line {grid.header_below_title} as the header, and left out the title above it")
    if grid.decoded:
        marks = "an apostrophe that guards against formulas, or $base64:"
        output.complain(f"undid export's marks ({marks}) in {grid.decoded:,} of the cells; see --verbatim")


def _report_dry_run(call: Call, preview: "Preview") -> None:
    from msgspec.structs import asdict

    tally, unchecked = preview.tally, preview.unchecked
    counts = {
        "add": tally.written - tally.updated - preview.replaced,
        "update": tally.updated,
        "replace": preview.replaced,
    }
    if not preview.can_read:
        counts = {"write": tally.written}
    plan = " and ".join(f"{verb} {rows(count)}" for verb, count in counts.items() if count) or "write no row"
    erased = dict(sorted(preview.erased.items()))
    sentences = [f"Checked {rows(tally.rows)}. An import would {plan}.{_left_out(tally, 'It would leave out')}"]
    if erased:
        sentences.append(f"It would erase {', '.join(f'{name} in {rows(count)}' for name, count in erased.items())}.")
    if unchecked:
        sentences.append(
            f"This token may not read {' or '.join(unchecked)}, so the file could not be compared with that."
        )
    facts = asdict(tally) | {"written": 0, "updated": 0, "would": counts, "would_erase": erased, "unchecked": unchecked}
    call.show(facts, output.printable(" ".join([*sentences, "Nothing was written."])))


def _left_out(tally: "Tally", words: str) -> str:
    left = {"already there": tally.existing, "expired": tally.expired}
    return "".join(f" {words} {rows(count)} as {why}." for why, count in left.items() if count)


def _report_result(call: Call, tally: "Tally") -> None:
    notes = _left_out(tally, "Left out")
    if call.json or not tally.error:
        call.show(tally, f"Imported {rows(tally.written)}.{notes}")
    if tally.error:
        output.complain(f"line {tally.error_line}: {tally.error}")
        doubt = f", and perhaps up to {tally.in_doubt:,} more" * bool(tally.in_doubt)
        fail(f"stopped after writing {tally.written:,} of {rows(tally.rows)}{doubt}.{notes}")
