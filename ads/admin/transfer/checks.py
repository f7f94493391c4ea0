"""Checks that a backup holds only what ADS could have written. Its checksums only show that nothing changed since."""

import re

from ads.admin.transfer.snapshot import Rows
from ads.model import limits
from ads.model.backup_frames import damaged
from ads.model.dataspaces import COLUMN, DATA_TYPES, DOCUMENT, NO_TABLE, Definition
from ads.model.errors import Refusal
from ads.model.json_values import checked_object
from ads.model.requests import size_of
from ads.model.rights import CRUD
from ads.model.spellings import IS_VALID, NAME, SERVICE
from ads.protocol.markup import NOT_XML
from ads.query.documents import fault_in_schema
from ads.storage import layout
from plugdb import Record

LARGEST = 2**62
LATEST_MS = 2**47
SPACE = re.compile("[0-9a-f]{24}x?")
LEASE_ID = re.compile("[0-9a-f]{32}")


def check_definition(it: Definition) -> None:
    columns = [column for each in it.tables.values() for column in each.items()]
    names = [it.name, *it.tables, *it.listeners, *(name for name, _ in columns)]
    scopes = [scope for rights in it.grants.values() for scope in rights.scopes]
    names += [scope.table for scope in scopes if scope.table is not None]
    services = [*it.grants, *(name for each in it.listeners.values() for name in each.services)]
    indexed = [(table, field) for table, fields in it.indexes.items() for field in fields]
    counts = [it.max_bytes, it.max_requests_per_second, *((it.schema.major, it.schema.minor) if it.schema else ())]
    is_sound = (
        SPACE.fullmatch(it.id)
        and SPACE.fullmatch(it.log_id)
        and 0 <= it.min_version < LARGEST // 2
        and it.data_type in DATA_TYPES
        and all(map(NAME.fullmatch, names))
        and all(map(SERVICE.fullmatch, services if it.owner is None else [it.owner, *services]))
        and all(0 <= mask <= CRUD for each in it.grants.values() for mask in (each.data, each.schema, each.dataspace))
        and all(0 < each.data <= CRUD and (each.table or each.prefix) for each in scopes)
        and all(size_of(each.prefix) <= limits.KEY_BYTES and not NOT_XML.search(each.prefix) for each in scopes)
        and all(column.type == "string" or column.type in IS_VALID for _, column in columns)
        and all(
            field in it.tables.get(table, ()) or (table, it.data_type) == (NO_TABLE, DOCUMENT)
            for table, field in indexed
        )
        and all(0 <= it.indexes[table][field].number < it.indexes_made for table, field in indexed)
        and all(0 <= number < LATEST_MS for number in (it.default_ttl_ms, it.epoch - 1))
        and 0 <= it.indexes_made < 2**31
        and all(0 <= count < 10**18 for count in counts)
        and not (it.schema and it.schema.json_schema and fault_in_schema(it.schema.json_schema))
    )
    if not is_sound:
        raise damaged("a definition is not as ADS writes them")


def check_number(number: int) -> int:
    if not 0 <= number < LARGEST:
        raise damaged("a number is out of range")
    return number


class RowCheck:
    def __init__(self, definition: Definition) -> None:
        self._data_type = definition.data_type
        self._prefix = layout.ROWS if definition.data_type == COLUMN else layout.ENTRIES
        self._is_valid = {
            layout.table_prefix(table): {
                definition.cells.get(table, {}).get(name, name): IS_VALID[column.type]
                for name, column in columns.items()
                if column.type != "string"
            }
            for table, columns in definition.tables.items()
        }

    def __call__(self, rows: Rows) -> None:
        try:
            if all(self._is_sound(key, record) for key, record in rows):
                return
        except (ValueError, TypeError, Refusal):
            pass
        raise damaged("an item is not as ADS writes them")

    def _is_sound(self, key: bytes, record: Record | None) -> bool:
        if record and not (0 < record.stamp < LARGEST and 0 <= record.expires < LATEST_MS):
            return False
        if key.startswith(layout.REPLIES):
            return not record or type(record.value) is bytes
        if (
            not key.startswith(self._prefix)
            or not layout.split_item_key(key)[1]
            or len(key) > 2 * limits.KEY_BYTES - 400
        ):
            return False
        if not record:
            return True
        value = record.value
        if self._data_type == COLUMN:
            is_valid = self._is_valid.get(layout.prefix_of(key), {})
            return type(value) is dict and all(
                is_valid[name](cell) if name in is_valid else type(name) is str and type(cell) in (str, bytes)
                for name, cell in value.items()
            )
        if self._data_type == DOCUMENT:
            text, attempts, lease_end, *lease_id = value if type(value) is list else (value, 0, 0)
            are_counts = all(type(each) is int and 0 <= each < LATEST_MS for each in (attempts, lease_end))
            if len(lease_id) > 1 or not all(map(LEASE_ID.fullmatch, lease_id)):
                return False
            return are_counts and type(text) is str and bool(checked_object(text, limits.DEEPEST))
        return type(value) in (str, bytes)
