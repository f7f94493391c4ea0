"""Reads a file as lines of text."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

import webencodings

from ads.cli.files.records import Problem
from ads.model.limits import MIB, VALUE_BYTES

LONGEST_LINE = 8 * VALUE_BYTES
ADVICE = "save the file as UTF-8, or name its encoding, such as --encoding cp1252. A workbook needs --format xlsx"


def read_lines(file: BinaryIO, encoding: str = "utf-8") -> Iterator[str]:
    """Gives the lines with their ends. A byte order mark overrules `encoding`."""
    chunks = iter(lambda: file.read(MIB), b"")
    number, last = 1, ""
    try:
        texts, _ = webencodings.iter_decode(chunks, webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")
        for text in texts:
            # The last line may go on in the next chunk, even if only with the LF after its CR.
            *lines, last = io.StringIO(last + text, newline="")
            yield from lines
            number += len(lines)
            if len(last) > LONGEST_LINE:
                raise Problem(number, "the line is longer than any row can be")
    except UnicodeDecodeError as error:
        number += len(re.findall("\r\n?|\n", last + error.object[: error.start].decode(error.encoding, "replace")))
        raise Problem(number, f"byte 0x{error.object[error.start]:02X} is not {encoding} text; {ADVICE}") from None
    except UnicodeError as error:
        raise Problem(number, f"{error}; give --encoding {encoding}-le or {encoding}-be") from None
    if last:
        yield last
