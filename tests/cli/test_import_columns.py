"""How an import finds the header, and what it makes of each column."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ads.cli.files.records import DOCUMENTS, ENTRIES, Record, Shape
from tests.cli.reading import read

PARTS = Shape({"name": "string", "Cost_Total": "decimal", "stock": "integer"})
BOLT = [Record("k", {"name": "Bolt", "Cost_Total": "1.5"})]


@pytest.mark.parametrize(
    "text",
    [
        "key,name,Cost Total $\nk,Bolt,1.5",
        "KEY;Name:;cost-total\nk;Bolt;1.5",
        "key|name|CostTotal\nk|Bolt|1.5",
        'key,name,"Cost\nTotal"\nk,Bolt,1.5',
        "Stock\nkey,name,cost_total\nk,Bolt,1.5",
        'Parts, "January" 2027\n\nkey;name;cost_total\nk;Bolt;1.5',
        ",Parts,,\n,by,me,today\n,,,\n,key,name,cost_total\n,k,Bolt,1.5",
        "key, name, cost_total\nk, Bolt, 1.5",
        'key, "name", cost_total\nk, "Bolt", 1.5',
        "key | name  | cost_total\nk   | Bolt  | 1.5",
    ],
)
def test_ordinary_headers_are_understood(text):
    assert read(text, PARTS) == BOLT


def test_a_cell_is_trimmed_only_as_its_header_is():
    assert read("key,name\n k , Bolt ", PARTS) == [Record(" k ", {"name": " Bolt "})]
    assert read("key, name\n k , Bolt ", PARTS) == [Record(" k ", {"name": "Bolt "})]
    assert read('key, name\nk, " a, b "', PARTS) == [Record("k", {"name": " a, b "})]


@given(st.lists(st.none() | st.text(', "\r\n\\;a', max_size=4), min_size=3, max_size=3))
def test_a_quoted_empty_cell_is_text_and_a_bare_one_is_absent(cells):
    def spelt(cell):
        return "" if cell is None else cell if cell.isalpha() else '"' + cell.replace('"', '""') + '"'

    expected = {name: cell for name, cell in zip("abc", cells, strict=True) if cell is not None}
    assert read(f"key,a,b,c\nk,{','.join(map(spelt, cells))}\n", Shape(None)) == [Record("k", expected)]


def test_a_file_that_quotes_everything():
    csv.writer(file := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(
        [["key", "name", "stock"], ["k", "", ""], [""] * 3]
    )
    assert read(file.getvalue(), PARTS) == [Record("k", {"name": ""})]


def test_a_null_marker_in_quotes_is_text():
    assert read('key,name\na,NULL\nb,"NULL"', PARTS, nulls=["NULL"]) == [Record("a", {}), Record("b", {"name": "NULL"})]


def test_every_unknown_column_is_reported_at_once():
    names = [f"x{n}" for n in range(30)]
    problems = read(f"key,stock,{','.join(names)}\nk,many{',' * 30}", PARTS)
    assert all(f"'{name}'" in problems for name in names) and "line 2, column stock" in problems
    problems = read('{"key": "a", "size": 1}\n{"key": "b", "name": "x"}\n{"key": "c", "hue": 1}', PARTS, "jsonl")
    assert "'size', 'hue'" in problems
    problems = read("id,name,size\na,b,c", PARTS)
    assert "'id', 'size'" in problems and "--key-column" in problems


def test_columns_are_mapped():
    mapped = {"sku": "key", "Part": "name", "name": "cost_total"}
    assert read("SKU,Part,name\nk,Bolt,1.5", PARTS, mapped=mapped) == BOLT
    assert read("key,text\nk,v", ENTRIES, mapped={"text": "value"}) == [Record("k", {"value": "v"})]
    assert "--map nmae names none" in read("key,name\nk,Bolt", PARTS, mapped={"nmae": "name"})
    assert "'Part=title'" in read("key,Part\nk,Bolt", PARTS, mapped={"Part": "title"})
    assert "stored as integer" in read("key,stock\nk,1", PARTS, types={"stock": "datetime"})


def test_a_column_called_expires_is_no_expiry():
    assert "'expires'" in read("key,expires\nk,2030-01-01T00:00:00Z", PARTS)


def document(text, *arguments, **options):
    found = read(text, DOCUMENTS, *arguments, **options)
    return found if isinstance(found, str) else found[0].cells["value"]


def test_columns_become_fields():
    text = 'key,zip,size.w,size.h,No.,ok,tags,none,empty\nk,007,+01.50,2,x,t,"[1, 2.0]",,""'
    types = {"size.w": "decimal", "ok": "boolean", "tags": "json"}
    expected = '{"zip":"007","size":{"w":1.50,"h":"2"},"No.":"x","ok":true,"tags":[1, 2.0],"empty":""}'
    assert document(text, types=types) == expected
    assert "named twice" in document("key,size,size.w\nk,1,2")
    assert "not JSON" in document("key,tags\nk,[1", types={"tags": "json"})


def test_a_json_schema_gives_fields_their_names_and_types():
    size = {"properties": {"w": {"type": "number"}}}
    rules = json.dumps({"properties": {"sku": {}, "on_hand": {"type": ["integer", "null"]}, "size": size}})
    found = document("SKU,On Hand,size.w\nk,3,.5", json_schema=rules, key_column="sku")
    assert found == '{"sku":"k","on_hand":3,"size":{"w":0.5}}'


def test_members_of_json_lines_become_fields_as_they_are():
    found = document('{"key": 7, "n": 1.10, "e": 1e400, "a.b": {"c": [null]}, "s": "5", "z": null}', "jsonl")
    assert found == '{"n":1.10,"e":1e400,"a.b":{"c": [null]},"s":"5","z":null}'


def test_a_column_called_value_is_a_field_only_if_the_user_says_so():
    assert document("key,value\nk,{}") == "{}"
    for text in ("key,value\nk,5", "key,value,unit\nk,5,kg"):
        assert "--fields" in document(text)
        assert json.loads(document(text, as_fields=True))["value"] == "5"


def test_options_about_spelling_leave_typed_cells_alone():
    found = read('{"key": "k", "cost_total": 1.5, "name": "Bolt"}', PARTS, "jsonl", decimal_mark=",")
    assert found == BOLT


@pytest.mark.parametrize("shape", [DOCUMENTS, Shape(None)])
def test_a_zone_that_would_apply_to_nothing_is_refused(shape):
    text = "key,at\nk,2027-01-31 09:00"
    assert "--type NAME=datetime" in read(text, shape, timezone="Asia/Tokyo")
    assert "2027-01-31T09:00:00+09:00" in str(read(text, shape, timezone="Asia/Tokyo", types={"at": "datetime"}))
