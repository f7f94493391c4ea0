"""Reads a file as `ads import` does, with no service."""

import io

from ads.cli.files.datetimes import DateFormat, zone_named
from ads.cli.files.grids import Grid, Layout
from ads.cli.files.headers import Choices, Matcher
from ads.cli.files.import_check import Check
from ads.cli.files.records import DOCUMENTS, Record, Shape
from ads.cli.files.spellings import Spellings, null_markers
from ads.cli.imports import Format, parse_file

TABLE = Shape({"note": "string", "ms": "integer", "cost": "decimal", "ok": "boolean", "at": "datetime"})


def read(data, shape=TABLE, file_format=None, *, encoding="utf-8", json_schema=None, **options):
    """The records without their lines and cleared columns, or else the problems as text."""
    date_format, zone = options.pop("date_format", None), options.pop("timezone", None)
    options["nulls"] = null_markers(nulls := options.get("nulls", ()))
    spellings = Spellings(
        options.pop("decimal_mark", None), date_format and DateFormat(date_format), zone and zone_named(zone), nulls
    )
    layout = {name: options.pop(name) for name in Layout.__struct_fields__ if name in options}
    matcher = Matcher(shape, Choices(**options), json_schema)
    grid, check = Grid(Layout(is_csv=file_format == "csv", **layout), matcher.is_known), Check(matcher, spellings)
    source = io.BytesIO(data.encode() if isinstance(data, str) else data)
    parsed = parse_file(source, file_format and Format(file_format), encoding, grid, documents=shape is DOCUMENTS)
    records = [Record(each.key, each.cells, each.expires) for each in check.records(parsed)]
    return "\n".join(map(str, check.problems.first)) or records
