"""The command that reads a table, entries or documents from a file."""

import io
import sys
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn, cast

from typer import Argument, BadParameter, Option

from ads.cli import output
from ads.cli.commands import (
    STANDARD_STREAM,
    Call,
    DataspaceName,
    Owner,
    Private,
    TableName,
    command,
    fail,
    group,
)
from ads.cli.files.options import EXTENSIONS, Format, FormatOption, open_with_shape, rows

if TYPE_CHECKING:
    from ads.cli.files.import_check import Check
    from ads.cli.files.import_load import Tally

app = group()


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
    space, shape = open_with_shape(call, dataspace, table, owner, private)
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
            call.show(tally, f"Checked {rows(tally.rows)} and found nothing wrong. Nothing was written.")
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
    notes = "".join(f" Left out {rows(count)} as {why}." for why, count in left.items() if count)
    if call.json or not tally.error:
        call.show(tally, f"Imported {rows(tally.written)}.{notes}")
    if tally.error:
        output.complain(f"line {tally.error_line}: {tally.error}")
        doubt = f", and perhaps up to {tally.in_doubt:,} more" * bool(tally.in_doubt)
        fail(f"stopped after writing {tally.written:,} of {rows(tally.rows)}{doubt}.{notes}")
