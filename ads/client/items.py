"""Convert items between Python values and XML."""

import base64
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Generic, TypeVar

from lxml.etree import _Element as Element
from msgspec import Struct

from ads.client.op import Counter, Op
from ads.client.values import plain_text, read_cell, read_number, spelt, write_json
from ads.model import json_values
from ads.model.json_values import JsonText
from ads.protocol.markup import attributes, escape, escape_text

V = TypeVar("V")

A_COLUMN = "the name of a column"

Types = Mapping[str, type]
"""This maps a column's name to the type to read it as: int, Decimal, float, bool or datetime."""


class _AsText(dict[str, type]):
    def __reduce__(self) -> str:
        """Pickle by name, since AS_TEXT is compared by identity."""
        return "AS_TEXT"


AS_TEXT: Types = _AsText()
"""Pass this as the types to read documents as JSON text."""


class Item(Struct, Generic[V], gc=False):
    key: str

    value: V
    """The value is None in the result of a write, except for a counter."""

    version: int
    expires: datetime | None = None


class Document(Item[Any], gc=False):
    attempts: int = 0
    """The document has been taken this many times."""

    leased_until: datetime | None = None

    lease_id: str | None = None
    """Only the taker gets the lease id. `set` and `delete` accept it instead of a version."""


def read_json(text: str, types: Types | None) -> Any:
    return JsonText(text) if types is AS_TEXT else json_values.decode(text)


def write_item(op: Op, tag: str) -> str:
    key, value = op.key if type(op.key) is str else plain_text(op.key, "a key"), op.value
    start = f'<{tag} key="{escape(key)}"{attributes(op.options) if op.options else ""}'
    if op.name in ("get", "delete") or (op.options and "by" in op.options):
        return f"{start}>{write_projection(op.columns)}</{tag}>" if op.columns else start + "/>"
    if tag == "entry":
        if isinstance(value, str):
            return f'{start} value="{escape(str.__str__(value))}"/>'
        if isinstance(value, bytes):
            return f'{start} value="{base64.b64encode(value).decode()}" encoding="base64"/>'
        if isinstance(value, Counter):
            return f"{start}{_write_counter(value)}/>"
        raise TypeError(f"an entry's value is str or bytes, not {type(value).__name__}")
    if tag == "document":
        if not isinstance(value, str | Mapping):
            raise TypeError(f"a document is a mapping or JSON text, not {type(value).__name__}")
        if not isinstance(value, str) and len(value) == 1:
            ((field, only),) = value.items()
            if isinstance(only, Counter):
                return f'{start} field="{escape(plain_text(field, "a field"))}"{_write_counter(only)}/>'
        return f"{start}>{escape_text(str.__str__(value) if isinstance(value, str) else write_json(value))}</document>"
    if not isinstance(value, Mapping):
        raise TypeError(f"a row is a mapping of column names to values, not {type(value).__name__}")
    columns = [_write_column(name, cell) for name, cell in value.items() if cell is not None or op.name == "set"]
    return f"{start}>{''.join(columns)}</row>"


def _write_counter(counter: Counter) -> str:
    numbers = {"by": counter.by, "min": counter.minimum, "max": counter.maximum}
    return attributes({name: spelt(number) for name, number in numbers.items() if number is not None})


def write_projection(columns: Any) -> str:
    return "".join(f'<col cn="{escape(plain_text(name, A_COLUMN))}"/>' for name in columns)


def _write_column(name: str, cell: object) -> str:
    name = name if type(name) is str else plain_text(name, A_COLUMN)
    if cell is None:
        return f'<col cn="{escape(name)}" remove="true"/>'
    if isinstance(cell, Counter):
        return f'<col cn="{escape(name)}"{_write_counter(cell)}/>'
    if isinstance(cell, bytes):
        return f'<col cn="{escape(name)}" encoding="base64">{base64.b64encode(cell).decode()}</col>'
    return f'<col cn="{escape(name)}">{escape(spelt(cell))}</col>'


def read_item(element: Element, types: Types | None = None, *, written: bool = False) -> Item[Any]:
    pairs = element.items()
    if len(pairs) == 3:  # This fast path covers the usual entry and the usual result of a write.
        (_, key), (name, text), (_, version) = pairs
        if name == "value" or (name == "success" and not len(element)):
            return Item(key, text if name == "value" else None, int(version))
    found = dict(pairs)
    if "absent" in found:
        return Item(found["key"], None, 0)
    value: Any = found.get("value")
    if value is None:
        if not written and element.tag == "row":
            value = {name: read_column(column, name, types) for column in element for name in (column.attrib["cn"],)}
        elif len(element) and "success" in found:
            value = {column.attrib["cn"]: read_number(column.text or "") for column in element}
    elif element.tag == "document":
        value = read_number(value)
    elif "encoding" in found:
        value = base64.b64decode(value)
    expires = datetime.fromisoformat(found["expires"]) if "expires" in found else None
    if element.tag == "document" and element.text:
        lease_end = datetime.fromisoformat(found["leased-until"]) if "leased-until" in found else None
        value, attempts = read_json(element.text, types), int(found.get("attempts", 0))
        return Document(found["key"], value, int(found["version"]), expires, attempts, lease_end, found.get("lease-id"))
    return Item(found["key"], value, int(found["version"]), expires)


def read_column(column: Element, name: str, types: Types | None) -> Any:
    text = column.text or ""
    if column.get("encoding"):
        return base64.b64decode(text)
    return read_cell(text, kind) if types and (kind := types.get(name)) else text
