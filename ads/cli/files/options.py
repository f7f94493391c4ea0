"""What `import` and `export` are both told: the format, and the place in ADS."""

from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ads.cli.commands import Call, fail

if TYPE_CHECKING:
    from ads.cli.files.records import Shape
    from ads.client import Sync
    from ads.client.spaces import Space


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


EXTENSIONS = {".csv": Format.CSV, ".jsonl": Format.JSONL, ".ndjson": Format.JSONL}
FormatOption = Annotated[Format | None, Option("--format", case_sensitive=False, help="Default: by the extension.")]


def open_with_shape(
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


def rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
