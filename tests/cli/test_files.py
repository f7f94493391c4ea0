import csv
import io
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ads.cli.files import csv_files, json_lines
from ads.cli.files.file_io import atomic_write, portions
from ads.cli.files.records import ENTRIES, Record, Shape
from ads.client import op
from ads.client.batches import _portions
from ads.client.items import write_item
from ads.model.limits import VALUE_BYTES
from tests.cli.reading import TABLE, read

AWKWARD = Shape({"key": "string", "-x": "string", "ms": "integer", "cost": "decimal", "ok": "boolean"})


def written(records, shape, module=csv_files):
    module.write(file := io.BytesIO(), records, shape, shape.key_name)
    return file.getvalue().decode()


pieces = [*"=+-@＝＋－＠,;\t\r\n '\"\xa0\ufeff\u2028\x85a1é", "$base64:", "sep=;", r"\N", r"\x00", "|", "key"]
texts = st.lists(st.sampled_from(pieces), max_size=8).map("".join)
values = texts | st.binary(max_size=5)
rows = st.fixed_dictionaries(
    {},
    optional={
        "key": values,
        "-x": values,
        "ms": st.integers(-(10**40), 10**40).map(str) | st.sampled_from(["+5", "007", "-0"]),
        "cost": st.sampled_from(["1.10", "-.5", "5.", "1.234", "-0.0", "0.1000000000000000000000000000000000001"]),
        "ok": st.sampled_from(["true", "false", "1", "0"]),
    },
)
expiries = st.sampled_from([None, datetime(2030, 1, 2, 3, 4, 5, 678000, UTC)])


def records_of(cells):
    return st.lists(st.builds(Record, texts.filter(bool), cells, expiries), max_size=4, unique_by=lambda each: each.key)


@pytest.mark.parametrize("module", [csv_files, json_lines])
@pytest.mark.parametrize("shape", [AWKWARD, Shape(None), ENTRIES])
@given(data=st.data())
def test_what_is_written_is_read_back(module, shape, data):
    records = data.draw(records_of(values.map(ENTRIES.to_cells) if shape is ENTRIES else rows))
    assert read(written(records, shape, module), shape, "csv" if module is csv_files else "jsonl") == records


@given(records_of(st.fixed_dictionaries({"key": texts, "-x": texts})))
def test_no_cell_is_a_formula_whatever_the_spreadsheet_splits_on(records):
    for delimiter in ",;\t":
        for row in csv.reader(io.StringIO(written(records, AWKWARD), newline=""), delimiter=delimiter):
            assert not [cell for cell in row if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell[:1] == "\t"]


def test_only_what_needs_a_mark_gets_one():
    notes = ["-5", "\rx", "it's a-b, c", "'tis", "", b"\0", "a;=1"]
    text = written([Record("k", {"note": note, "ms": "-5"}) for note in notes], TABLE)
    _, *found = csv.reader(io.StringIO(text, newline=""))
    assert [row[1] for row in found] == ["'-5", "'\rx", "it's a-b, c", "'tis", "'", "$base64:AA==", "a;'=1"]
    assert {row[2] for row in found} == {"-5"}


def test_json_lines_has_numbers_and_booleans():
    record = Record("k", {"note": "5", "ms": "12345678901234567890123", "cost": "1.10", "ok": "true"})
    expected = '{"key":"k","note":"5","ms":12345678901234567890123,"cost":1.10,"ok":true}\n'
    assert written([record], TABLE, json_lines) == expected
    found = read('\r\n{"key": 7, "cost": 1.5e-7, "note": null}\r\n', file_format="jsonl")
    assert found == [Record("7", {"cost": "0.00000015"})]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\r\n", "\n", "\r"])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("start", ["", "sep=|\n", "||\n"])
def test_csv_as_spreadsheets_save_it(encoding, end, delimiter, start):
    text = start + 'Key| NOTE |ok|at||\na|"é,;""~x"|TRUE|2027-01-31 9:00||\nb||False|\n|||||\n\n'
    data = text.replace("|", delimiter).replace("\n", end).replace("~", "\n").encode(encoding)
    first = {"note": 'é,;"\nx', "ok": "true", "at": "2027-01-31T09:00:00"}
    assert read(data) == [Record("a", first), Record("b", {"ok": "false"})]


@pytest.mark.parametrize(
    ("data", "cause", "options", "cells"),
    [
        (b"key,note\na,caf\xe9", "--encoding", {"encoding": "cp1252"}, {"note": "café"}),
        ("key,note\na,x".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, {"note": "x"}),
        ("key~note\na~x", "--delimiter", {"delimiter": "~"}, {"note": "x"}),
        ("a\tx", "--columns", {"columns": ["key", "note"], "file_format": "text"}, {"note": "x"}),
        ("a,x", "--columns", {"columns": ["key", "note"]}, {"note": "x"}),
        ("by,me\nkey,note\na,x", "--header-row", {"header_row": 2}, {"note": "x"}),
        ("key,remark\na,x", "--map", {"mapped": {"Remark": "note"}}, {"note": "x"}),
        ("key,cost,note\na,NaN,NaN", "--null='NaN'", {"nulls": ["NaN"]}, {"note": "NaN"}),
        ("key,ms,note\na,#N/A,", "--null='#N/A'", {"nulls": ["#N/A"]}, {}),
        ("key,ms,note\na,NULL,", "--null='NULL'", {"nulls": ["NULL"]}, {"note": ""}),
        ("key,at\na,-infinity", "--null='-infinity'", {"nulls": ["-infinity"]}, {}),
        ("key,note\na,\\N", "--null", {"nulls": [r"\N"]}, {}),
        ("key,note\na,\\N", "--verbatim", {"verbatim": True}, {"note": r"\N"}),
        ("key,note\na,\\x00ff", "=bytes", {"types": {"note": "bytes"}}, {"note": b"\0\xff"}),
        ("key,note\na,\\x00ff", "=string", {"types": {"note": "string"}}, {"note": r"\x00ff"}),
        ("key\tnote\na\tx\\ny", "--format text", {"file_format": "text"}, {"note": "x\ny"}),
        ("key\tnote\na\tx\\ny", "--format csv", {"file_format": "csv"}, {"note": r"x\ny"}),
        ('key\tnote\na\t"x"', "--format text", {"file_format": "text"}, {"note": '"x"'}),
        ('key\tnote\na\t"x" y', "--format text", {"file_format": "text"}, {"note": '"x" y'}),
        ("key,note\na,'-1'", "--verbatim", {"verbatim": True}, {"note": "'-1'"}),
        ("key,note\na,'-1'", "--exported", {"verbatim": False}, {"note": "-1'"}),
        ("key;cost\na;3,25", "--decimal-mark", {"decimal_mark": ","}, {"cost": "3.25"}),
        ("key;cost\na;1.234", "--decimal-mark", {"decimal_mark": "."}, {"cost": "1.234"}),
        ("key,at\na,01/02/2027", "--date-format", {"date_format": "%d/%m/%Y"}, {"at": "2027-02-01T00:00:00"}),
        ("id,ms\na,1", "--key-column, or let --auto-key", {"key_column": "ID"}, {"ms": "1"}),
        ("note,ms\na,1", "--key-column", {"key_column": "note"}, {"note": "a", "ms": "1"}),
        ("key,size\na,1", "--skip-column", {"skipped": ["size"]}, {}),
        ("key,note\na,$base64:'=", "--verbatim", {"verbatim": True}, {"note": "$base64:'="}),
    ],
)
def test_a_refusal_names_the_option_that_settles_it(data, cause, options, cells):
    assert cause in read(data)
    assert read(data, **options) == [Record("a", cells)]


@pytest.mark.parametrize(
    ("data", "place", "cause"),
    [
        ("", "line 1", "empty"),
        (b"PK\x03\x04\x14\0\x98", "line 1", "--format xlsx"),
        (b"key\r\n" + b"".join(b"%d\r\n" % n for n in range(5000)) + b"\xe9\r\n", "line 5002", "0xE9"),
        ('{"key": "a"}', "line 1", "--format jsonl"),
        ("key,ms,MS", "line 1, column MS", "twice"),
        ("key,note,key", "line 1, column key", "twice"),
        ("key,cost $,cost %", "line 1, column cost %", "twice"),
        ('sep=,\nkey,note\na,"x\ny"\na,z', "line 5, column key", "also on line 3"),
        ('key,note\na,"x\nb,y', "line 2", "never closed"),
        ('key,note\na,"x"y', "line 2", "closing quote"),
        ("key,ms,note\na,1,234,", "line 2", "needs quotes"),
        ('key,ms,note\na,"1",x,"y"', "line 2", "this row 4"),
        ('key,cost\na,"$1,234.50"', "line 2, column cost", "currency"),
        ("key,cost\na,15%", "line 2, column cost", "percent"),
        ("key,ms\na,1.5", "line 2, column ms", "round it"),
        ("key,at\na,46418", "line 2, column at", "format the column as dates"),
        ("key,ms,note\na,1", "line 2", "this row 2"),
        ("key,,ms\na,x,1", "line 2, column 2", "no name"),
        ("key,ms\n,1", "line 2, column key", "empty"),
        ("key\n" + "é" * 513, "line 2, column key", "1,026 bytes"),
        ("key,note\na,x\x0by", "line 2, column note", "U+000B"),
        ("key,ms\na,1.23457E+15", "line 2, column ms", "lost digits"),
        ('key,ms\na,"1,234"', "line 2, column ms", "thousands"),
        ("key;cost\na;1.234,5", "line 2, column cost", "thousands"),
        ("key;ms\na;1.000", "line 2, column ms", "thousands"),
        ("key,ok\na,WAHR", "line 2, column ok", "boolean"),
        ("key,at\na,2027-02-30", "line 2, column at", "datetime"),
        ("key,$expires\na,2030-01-01", "line 2, column $expires", "zone"),
        ("key,$expires\na,9999-01-01T00:00:00Z", "line 2, column $expires", "100 years"),
    ],
)
def test_wrong_csv_is_refused_with_its_place_and_cause(data, place, cause):
    assert (problem := read(data)).startswith(place + ": ") and cause in problem


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"key": "a", "value": "1"', "not JSON"),
        ('{"key": "a", "value": NaN}', "NaN"),
        ('{"key": "a", "value": 1, "value": 2}', "twice"),
        ('{"key": "a", "value": [1]}', "array"),
        ('{"key": "a", "value": {"base64": "!"}}', "not base64"),
        ('{"key": "a", "value": null}', "null"),
        ('{"key": "a"}', "no column value"),
        ('{"key": "\\ud800", "value": ""}', "U+D800"),
        ("5", "object"),
        ("[" * 100_000, "nested"),
    ],
)
def test_wrong_json_lines_are_refused(line, cause):
    problem = read('{"key": "fine", "value": ""}\n' + line, ENTRIES, file_format="jsonl")
    assert problem.startswith("line 2") and cause in problem


def test_spellings_with_one_reading_are_accepted():
    cells = {"ms": "12", "cost": "0.000015", "at": "2027-01-31T09:00:00+05:30"}
    assert read("key,ms,cost,at\na, 12.0 ,1.5E-05,2027-01-31 09:00:00 +0530") == [Record("a", cells)]


def test_scientific_notation_is_accepted_if_it_has_every_whole_digit():
    assert read("key,ms,cost\na,1e+15,−1.25E+01") == [Record("a", {"ms": "1000000000000000", "cost": "-12.5"})]
    assert "lost digits" in read("key,ms\na,1.25E+03")


def test_a_cell_may_be_as_long_as_a_value():
    records = [Record("a", {"value": "\n" * VALUE_BYTES})]
    assert read(written(records, ENTRIES), ENTRIES) == records
    assert "4 MiB" in read("key,value\na,x" + "x" * VALUE_BYTES, ENTRIES)


def test_a_column_called_key_is_not_taken_for_the_keys_unasked():
    assert "--key-column" in read("key\na", AWKWARD)
    assert read("key\na", AWKWARD, key_column="key") == [Record("a", {"key": "a"})]
    assert read("key\na", AWKWARD, auto_key=True) == [Record("", {"key": "a"})]


@pytest.mark.parametrize(
    "record", [Record("k" * 1024, {}), Record("k", {"c" * 128: b""}), Record("k", {"c": '"' * 999})]
)
def test_a_portion_is_one_request(record):
    steps = [op.add(each.key, each.cells, ttl=1e9) for each in next(portions([record] * 2000))]
    assert len(list(_portions([(None, step, write_item(step, "row")) for step in steps]))) == 1


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    with atomic_write(path) as file:
        file.write(b"new")
    assert path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600
