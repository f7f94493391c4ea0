"""What `import` and `export` share: the formats, and the place in ADS."""

from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from ads.cli.commands import Call, fail

if TYPE_CHECKING:
    from ads.cli.files.records import Shape
    from ads.client import Dataspace, Sync
    from ads.client.spaces import Space


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


EXTENSIONS = {".csv": Format.CSV, ".jsonl": Format.JSONL, ".ndjson": Format.JSONL}


@dataclass
class OpenSpace:
    space: "Space[Sync, Any]"
    shape: "Shape"

    definition: "Dataspace | None"
    """As much of it as the caller may read."""


def open_space(call: Call, name: str, table: str | None, owner: str | None, private: bool | None) -> OpenSpace:
    from ads.cli.files.records import DOCUMENTS, ENTRIES, Shape
    from ads.client import AccessDenied

    client, definition = call.client, None
    data_type = client.data_type(name, owner=owner, private=private)
    with suppress(AccessDenied):
        definition = client.admin.dataspace(name, owner=owner, private=private)
    if data_type != "column":
        if table:
            fail(f"{name} is a {data_type} dataspace, which has no tables; leave out --table")
        if data_type == "document":
            return OpenSpace(client.documents(name, owner=owner, private=private, as_text=True), DOCUMENTS, definition)
        return OpenSpace(client.entries(name, owner=owner, private=private), ENTRIES, definition)
    tables = definition.tables if definition else {}
    if not table or (tables and table not in tables):
        fail(f"name a table of {name} with --table" + f": {', '.join(tables)}" * bool(tables))
    types = {column: each.type for column, each in tables[table].items()} if tables else None
    return OpenSpace(client.table(name, table, owner=owner, private=private), Shape(types), definition)


def rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
