"""Reads a file as lines of text, or says why it is not text."""

import codecs
import io
import re
from collections.abc import Iterator

from ads.cli.files.records import Problem
from ads.model.limits import VALUE_BYTES

LONGEST_LINE = 8 * VALUE_BYTES

# UTF-32's marks come first, because one of them begins like UTF-16's.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
NOT_TEXT = {
    b"PK\x03\x04": "this is a workbook (.xlsx, .ods, .numbers) or a zip file; save the sheet as CSV UTF-8",
    b"\xd0\xcf\x11\xe0": "this is an Excel workbook (.xls); save the sheet as CSV UTF-8",
    b"\x1f\x8b": "this is a gzip file; unpack it first",
}


def read_lines(file: io.BufferedReader, encoding: str = "utf-8") -> Iterator[str]:
    """With their line ends. A byte order mark overrules `encoding`."""
    start = file.peek(4)
    for signature, cause in NOT_TEXT.items():
        if start.startswith(signature):
            raise Problem(1, cause)
    encoding = next((name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark)), encoding)
    number = 1
    with io.TextIOWrapper(file, encoding, newline="") as text:
        try:
            while line := text.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise Problem(number, "the line is longer than any row can be")
                if number == 1 and "\0" in line:
                    raise Problem(1, "the text holds NUL; if it is UTF-16, give --encoding utf-16-le or utf-16-be")
                yield line
                number += 1
        except UnicodeDecodeError as error:
            # Decoding runs a block ahead of the lines.
            number += len(re.findall("\r\n?|\n", error.object[: error.start].decode(error.encoding, "replace")))
            cause = f"byte 0x{error.object[error.start]:02X} is not {encoding.removesuffix('-sig').upper()} text"
            advice = "save the file as UTF-8, or name its encoding, such as --encoding cp1252"
            raise Problem(number, f"{cause}; {advice}") from None
        except UnicodeError as error:
            raise Problem(number, f"{error}; give --encoding {encoding}-le or {encoding}-be") from None
