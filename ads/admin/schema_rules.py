"""The version rules: what a requested schema does to a stored one."""

from msgspec import Struct
from msgspec.structs import replace

from ads.model.dataspaces import Definition, Schema
from ads.model.errors import Error, Refusal
from ads.model.rights import C, D, U


class Difference(Struct, frozen=True):
    kind: str
    table: str
    column: str | None = None

    def __str__(self) -> str:
        return f"{self.kind} column {self.table}.{self.column}" if self.column else f"{self.kind} table {self.table}"


RIGHT_FOR = {"add": C, "index": U, "unindex": U, "retype": U, "drop": D}
ONLY_ADDS = ("add", "index")
LOSES_DATA = ("drop", "retype")


def differences(old: Schema | None, new: Schema) -> list[Difference]:
    before = old.tables if old else {}
    found = [Difference("drop", table) for table in before if table not in new.tables]
    for table, columns in new.tables.items():
        if table not in before:
            found.append(Difference("add", table))
            continue
        found += [Difference("drop", table, name) for name in before[table] if name not in columns]
        for name, column in columns.items():
            if not (was := before[table].get(name)):
                found.append(Difference("add", table, name))
                continue
            if was.type != column.type:
                found.append(Difference("retype", table, name))
            if was.indexed != column.indexed:
                found.append(Difference("index" if column.indexed else "unindex", table, name))
    return found


def is_upgrade(old: Schema | None, new: Schema) -> bool:
    """False if the stored schema stands; raises if the two cannot be reconciled."""
    if old is None or new.major > old.major:
        return True
    if new.major < old.major:
        raise Refusal(Error.SchemaVersionConflict, f"version {new.version} is older than the stored {old.version}")
    if new.id and old.id and new.id != old.id:
        raise Refusal(Error.SchemaVersionConflict, "another schema-id needs a newer major version")
    if new.minor == old.minor and new.tables != old.tables:
        raise Refusal(Error.SchemaVersionConflict, f"version {old.version} is stored with other tables or columns")
    return new.minor > old.minor


def rights_needed(changes: list[Difference]) -> int:
    return sum({RIGHT_FOR[change.kind] for change in changes})


def upgraded(definition: Definition, new: Schema, changes: list[Difference], *, drop_data: bool) -> Definition:
    old = definition.schema
    beyond_adding = [change for change in changes if change.kind not in ONLY_ADDS]
    if old and new.major == old.major and beyond_adding:
        raise Refusal(Error.SchemaViolation, f"a minor version may only add, but this would {beyond_adding[0]}")
    losses = [change for change in changes if change.kind in LOSES_DATA]
    if not losses:
        return replace(definition, schema=new)
    if not drop_data:
        raise Refusal(Error.SchemaViolation, f'this would {losses[0]}; if its data may go, say drop-data="true"')
    # A retyped column starts empty under a cell name that no column can have, while its old cells are cleared.
    cells = {
        table: {name: cell for name, cell in renamed.items() if name in new.tables[table]}
        for table, renamed in definition.cells.items()
        if table in new.tables
    }
    for loss in losses:
        if loss.kind == "retype" and loss.column:
            cells.setdefault(loss.table, {})[loss.column] = f"{loss.column}#{new.major}"
    return replace(
        definition,
        schema=new,
        cells=cells,
        generation=definition.generation + 1,
        untidy_tables=frozenset(loss.table for loss in losses),
    )
