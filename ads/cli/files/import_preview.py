"""Work out what an import would do to the stored items, without writing."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ads.cli.files import documents
from ads.cli.files.import_load import Mode, Tally, unexpired
from ads.cli.files.records import DOCUMENTS, VALUE, Cells, Problem, Problems, Record, quoted, size_in_bytes
from ads.cli.items import OpenSpace
from ads.client import AccessDenied, Client, Item
from ads.client.errors import error_of
from ads.model.json_schemas import explanation, is_valid
from ads.model.limits import AUTO_KEY_SUFFIX_BYTES, VALUE_BYTES
from ads.model.requests import size_of
from ads.protocol.markup import element

OPERATIONS = ("add", "set", "put", "get")
RIGHTS = {"add": "C", "set": "U", "put": "C and U"}


def allowed_operations(client: Client, naming: dict[str, object], table: str | None) -> frozenset[str]:
    """Find the allowed operations by sending empty ones, since a service may not be allowed to list its rights."""
    operations = "".join(element(name, {"table": table}) for name in OPERATIONS)
    reply = client.send(element("ADS-request", naming | {"continue-on-failure": True}, operations))
    for operation in reply:
        if operation.get("error") and not isinstance(error := error_of(operation), AccessDenied):
            raise error
    return frozenset(str(operation.tag) for operation in reply if not operation.get("error"))


class Preview:
    def __init__(self, target: OpenSpace, mode: Mode, allowed: frozenset[str], rows: int, problems: Problems) -> None:
        self._space, self._shape, definition = target.space, target.shape, target.definition
        self._mode, self._allowed, self._problems = mode, allowed, problems
        self._json_schema = definition.json_schema if definition else None
        self._free_bytes = None
        if definition and definition.max_bytes and definition.used_bytes is not None:
            self._free_bytes = definition.max_bytes - definition.used_bytes
        self.can_read = "get" in allowed
        hides_schema = self._shape.types is None or (self._shape is DOCUMENTS and not definition)
        self.unchecked = ["the schema"] * hides_schema + ["the stored items"] * (not self.can_read)
        self.tally = Tally(rows)
        self.replaced = 0
        self.erased: Counter[str] = Counter()
        """This counts the stored values that the import would remove, by column or field."""

    @property
    def may_find_problems(self) -> bool:
        """Tell whether it is worth reading the stored items before a real import."""
        lacks_a_right = self._mode is Mode.UPDATE and "put" not in self._allowed
        return bool(self._json_schema) or (self.can_read and (lacks_a_right or self._free_bytes is not None))

    def run(self, portions: Iterable[list[Record]], report: Callable[[int], object]) -> None:
        done = 0
        for portion in portions:
            live = unexpired(portion, self.tally)
            stored = self._space.get_many([each.key for each in live if each.key]) if self.can_read else {}
            for record in live:
                self._consider(record, stored.get(record.key))
            report(done := done + len(portion))

    def _consider(self, record: Record, item: Item[Any] | None) -> None:
        if item and self._mode is Mode.KEEP:
            self.tally.existing += 1
            return
        self.tally.written += 1
        if record.key and not self.can_read and self._mode is not Mode.REPLACE:
            return
        old = self._shape.to_cells(item.value) if item else {}
        new, operation = record.cells, "add"
        if item and self._mode is Mode.UPDATE:
            new, operation = self._merged(old, record), "set"
            self.tally.updated += 1
        elif item:
            operation = "put"
            self.replaced += 1
        if item:
            self.erased.update(self._erased(old, new, record))
        growth = size_in_bytes(new) - size_in_bytes(old) + (0 if item else size_of(record.key) or AUTO_KEY_SUFFIX_BYTES)
        if cause := self._refusal(record, operation, new, growth):
            self._problems.note(Problem(record.line, cause))
        elif self._free_bytes is not None:
            self._free_bytes -= growth

    def _merged(self, old: Cells, record: Record) -> Cells:
        if self._shape is DOCUMENTS:
            return {VALUE: documents.merged(str(old[VALUE]), str(record.cells[VALUE]), record.cleared)}
        return {name: cell for name, cell in old.items() if (name,) not in record.cleared} | record.cells

    def _erased(self, old: Cells, new: Cells, record: Record) -> Iterable[str]:
        if self._shape is not DOCUMENTS:
            return old.keys() - new.keys()
        stored = str(old[VALUE])
        if self._mode is Mode.UPDATE:
            return [".".join(path) for path in record.cleared if documents.has_field(stored, path)]
        return documents.fields_lost(stored, str(new[VALUE]))

    def _refusal(self, record: Record, operation: str, new: Cells, growth: int) -> str | None:
        if operation not in self._allowed:
            state = "is not there yet" if operation == "add" else "is there already"
            return f"{quoted(record.key)} {state}, and to write it this token needs {RIGHTS[operation]} in data-crud"
        if (size := size_in_bytes(new)) > VALUE_BYTES:
            return f"with what is stored the item would have {size:,} bytes, and the limit is 4 MiB"
        if self._json_schema and not is_valid(self._json_schema, text := str(new[VALUE])):
            return f"the document breaks the JSON Schema: {explanation(self._json_schema, text)}"
        if self._free_bytes is not None and self.can_read and growth > max(self._free_bytes, 0):
            return "this row would take the dataspace past its max-bytes; raise that with ads dataspace quota"
        return None
