"""Workbooks. LibreOffice wrote the files in workbooks/, with `soffice --convert-to` from `parts()`."""

import io
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest

from ads.cli.files.records import DOCUMENTS, Record
from tests.cli.reading import read

SAVED = Path(__file__).with_name("workbooks")


def workbook(*rows, **other_sheets):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for name, others in other_sheets.items():
        sheet = book.create_sheet(name)
        for row in others:
            sheet.append(row)
    return book


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def parts():
    book = workbook(
        [],
        [None, "Parts, January"],
        [],
        [None, "Key", "Note", "ms", "Cost $", "OK?", "At"],
        [None, 1001, "007", 12, "=0.1+0.2", "=1<2", datetime(2027, 1, 31, 9, 30, 15)],
        [],
        [None, "b", ' é, "x"\ny', 123456789012345, 1e-7, "=1>2", date(2027, 7, 1)],
        [None, "c", '=""'],
        Empty=[],
    )
    book.active.merge_cells("B2:G2")
    return book


@pytest.mark.parametrize("extension", ["xlsx", "xls", "ods", "csv"])
def test_what_libreoffice_saves(extension):
    first = {"note": "007", "ms": "12", "cost": "0.3", "ok": "true", "at": "2027-01-31T09:30:15+01:00"}
    second = {"note": ' é, "x"\ny', "ms": "123456789012345", "cost": "0.0000001", "ok": "false"}
    expected = [Record("1001", first), Record("b", second | {"at": "2027-07-01T00:00:00+02:00"}), Record("c", {})]
    if extension == "ods":  # In this format LibreOffice saved the comparisons as numbers.
        expected[0].cells["ok"], expected[1].cells["ok"] = "1", "0"
    data = (SAVED / f"parts.{extension}").read_bytes()
    assert read(data, file_format=extension, timezone="Europe/Berlin") == expected


def test_cells_keep_their_types_in_documents():
    row = ["k", 3, 2.5, True, "5", date(2027, 1, 31), time(9, 30), timedelta(hours=30)]
    (record,) = read(saved(workbook(["key", *"abcdefg"], row)), DOCUMENTS, "xlsx")
    assert record.cells["value"] == '{"a":3,"b":2.5,"c":true,"d":"5","e":"2027-01-31","f":"09:30:00","g":"30:00:00"}'


def test_options_about_spelling_apply_to_text_cells_alone():
    data = saved(workbook(["key", "cost", "at"], ["a", 1.234, date(2027, 2, 1)], ["b", "1,234", "1.2.2027"]))
    found = read(data, file_format="xlsx", decimal_mark=",", date_format="%d.%m.%Y")
    assert [each.cells for each in found] == [{"cost": "1.234", "at": "2027-02-01T00:00:00"}] * 2


@pytest.mark.parametrize(
    ("value", "column", "cause"),
    [("#DIV/0!", "note", "--null '#DIV/0!'"), (1234567890123456789, "note", "lost"), (time(9), "at", "datetime")],
)
def test_a_cell_without_a_sure_value_is_refused_unless_it_is_skipped(value, column, cause):
    data = saved(workbook([], ["key", column], ["k", value]))
    assert (problem := read(data, file_format="xlsx")).startswith(f"line 3, column {column}") and cause in problem
    assert read(data, file_format="xlsx", skipped=[column]) == [Record("k", {})]


def test_a_merged_cell_does_not_pass_for_an_empty_one():
    book = workbook(["key", "note"], ["a", "both"], ["b"], ["c"])
    book.active.merge_cells("B2:B3")
    assert read(saved(book), file_format="xlsx").startswith("line 3, column note: the cell is merged")


def test_a_sheet_is_never_guessed():
    book = workbook(["key"], ["first"], Other=[["key"], ["second"]])
    assert "--sheet with one of 'Sheet', 'Other'" in read(saved(book), file_format="xlsx")
    assert "no sheet 'Third'" in read(saved(book), file_format="xlsx", sheet="Third")
    book["Other"].sheet_state = "hidden"
    assert read(saved(book), file_format="xlsx") == [Record("first", {})]
    assert read(saved(book), file_format="xlsx", sheet="other") == [Record("second", {})]


@pytest.mark.parametrize("data", [b"", b"key\na\n", saved(workbook(["key"]))[:900]], ids=["empty", "text", "cut"])
def test_what_is_no_workbook_is_refused(data):
    assert "cannot be read" in read(data, file_format="xlsx")
