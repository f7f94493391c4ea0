"""This command writes a table, entries or documents to a file."""

import codecs
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
from ads.cli.items import open_with_schema

app = group()


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


EXTENSIONS = {".csv": Format.CSV, ".jsonl": Format.JSONL, ".ndjson": Format.JSONL}


@command(app, destroys=True)
def export(
    call: Call,
    dataspace: DataspaceName,
    file: Annotated[Path, Argument(metavar="[FILE]", help="- is standard output.")] = STANDARD_STREAM,
    table: TableName = None,
    prefix: Prefix = "",
    file_format: Annotated[
        Format | None, Option("--format", case_sensitive=False, help="Default: by the extension.")
    ] = None,
    key_column: Annotated[str | None, Option(metavar="NAME", help="What to call the column of keys.")] = None,
    owner: Owner = None,
    private: Private = None,
) -> None:
    """Write a table, entries or documents as CSV or JSON Lines."""
    from ads.cli.files import csv_files, json_lines
    from ads.cli.files.file_io import atomic_write
    from ads.cli.files.records import EXPIRES, Record

    to_file = file != STANDARD_STREAM
    usual = EXTENSIONS.get(file.suffix.lower()) if to_file else Format.JSONL if call.json else Format.CSV
    if not (file_format := file_format or usual):
        fail(f"{file} does not end in .csv or .jsonl; give --format")
    source = open_with_schema(call, dataspace, table, owner, private)
    space, shape = source.space, source.shape
    key_name, count = key_column or shape.key_name, 0
    taken = f"there is a column {key_name} already; give the keys another name with --key-column"
    if key_name in (EXPIRES, *(shape.types or ())):
        fail(taken)
    if to_file and file.is_file():
        call.confirm(f"Overwrite {file}?")

    def records() -> Iterator[Record]:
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
    with atomic_write(file) as sink:
        if file_format is Format.CSV:
            sink.write(codecs.BOM_UTF8)  # Without it, Excel assumes a legacy code page.
        write(sink, records(), shape, key_name)
    summary = f"Exported {output.rows(count)} to {output.printable(str(file))}."
    call.show({"rows": count, "file": str(file), "format": file_format}, summary)
