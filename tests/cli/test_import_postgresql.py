"""What a real PostgreSQL's COPY writes."""

import io
import json
import random
from datetime import datetime
from decimal import Decimal

import asyncpg
import pytest

from ads.cli.files.records import DOCUMENTS, Shape
from tests.cli.reading import read

pytestmark = pytest.mark.stores("postgresql")

TYPES = {"note": "string", "n": "integer", "cost": "decimal", "f": "decimal", "ok": "boolean", "at": "datetime"}
SHAPE = Shape(TYPES | {"photo": "string"})
PIECES = [*",;|\t\r\n \"'\\=-é.a", r"\N", r"\.", "NULL", "$base64:", r"\x00"]


def rows():
    rng = random.Random(14)
    for n in range(300):
        values = [
            "".join(rng.choices(PIECES, k=rng.randrange(4))),
            rng.randrange(-(2**63), 2**63),
            Decimal(rng.randrange(-(10**6), 10**6)).scaleb(-rng.randrange(9)),
            rng.random() * 10.0 ** rng.randrange(-30, 30),
            rng.random() < 0.5,
            datetime.fromisoformat(f"{rng.randrange(1800, 2100)}-10-31T00:30:00.{rng.randrange(999)}Z"),
            rng.randbytes(rng.randrange(4)),
        ]
        yield f"k{n}", *(None if rng.random() < 0.2 else value for value in values)


@pytest.fixture
async def copy(store):
    connection = await asyncpg.connect(store.settings()["url"], server_settings={"timezone": "Europe/Amsterdam"})
    columns = "key text, note text, n bigint, cost numeric, f float8, ok boolean, at timestamptz, photo bytea"
    await connection.execute(f"CREATE TEMPORARY TABLE sample ({columns})")
    await connection.copy_records_to_table("sample", records=rows())

    async def copy(query="SELECT * FROM sample", **options):
        await connection.copy_from_query(query, output=(file := io.BytesIO()), **options)
        return file.getvalue()

    yield copy
    await connection.close()


def values_of(record):
    readers = {"n": int, "cost": Decimal, "f": float, "ok": "true".__eq__, "at": datetime.fromisoformat}
    cells = {name: readers.get(name, lambda same: same)(cell) for name, cell in record.cells.items()}
    return record.key, *map(cells.get, SHAPE.types)


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({"format": "csv", "header": True}, {}),
        ({"format": "csv", "header": True, "force_quote": True}, {}),
        ({"format": "csv", "header": True, "delimiter": "\t", "null": "NULL"}, {"nulls": ["NULL"]}),
        ({"format": "csv"}, {"columns": ["key", *SHAPE.types]}),
        ({"format": "text"}, {"columns": ["key", *SHAPE.types]}),
        ({"format": "text", "delimiter": "|"}, {"columns": ["key", *SHAPE.types], "delimiter": "|"}),
    ],
)
async def test_every_value_arrives(copy, written, options):
    options |= {"types": {"photo": "bytes"}, "verbatim": True, "decimal_mark": "."}
    found = read(await copy(**written), SHAPE, written["format"], **options)
    assert not isinstance(found, str), found
    assert list(map(values_of, found)) == list(rows())


@pytest.mark.parametrize("written", ["csv", "text"])
async def test_with_no_option_a_row_is_right_or_refused(copy, written):
    right = 0
    for key, note, *_ in list(rows())[:150]:
        if note == "" and written == "text":
            continue  # Nothing tells this row from a spreadsheet's with an empty cell.
        data = await copy(f"SELECT key, note FROM sample WHERE key = '{key}'", format=written, header=True)
        found = read(data, SHAPE)
        right += not isinstance(found, str)
        assert found.startswith("line 2") if isinstance(found, str) else found[0].cells.get("note") == note, data
    assert right > 20


async def test_json_columns_become_documents_or_fields(copy):
    value = {"a": None, "text": 'x\n"y"\\', "list": [1.5]}
    data = await copy(f"SELECT 'k', '{json.dumps(value)}'::jsonb", format="text")
    (whole,) = read(data + b"\\.\n", DOCUMENTS, "text", columns=["key", "value"])
    (field,) = read(data, DOCUMENTS, "text", columns=["key", "more"], types={"more": "json"})
    assert json.loads(whole.cells["value"]) == value == json.loads(field.cells["value"])["more"]
