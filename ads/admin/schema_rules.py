"""Applies the version rules, which say what a requested schema does to a stored one."""

from collections.abc import Collection
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from ads.model.dataspaces import NO_TABLE, Definition, Index, Schema
from ads.model.errors import Error, Refusal
from ads.model.json_values import JsonText, count_values, decode
from ads.model.limits import MIB
from ads.model.rights import C, D, U
from ads.query.fields import ranked


class Difference(Struct, frozen=True):
    kind: str
    table: str
    column: str | None = None

    def __str__(self) -> str:
        if self.table == NO_TABLE:
            return f"{self.kind} field {self.column}" if self.column else f"{self.kind} the JSON Schema"
        return f"{self.kind} column {self.table}.{self.column}" if self.column else f"{self.kind} table {self.table}"


RIGHT_FOR = {"add": C, "index": U, "unindex": U, "retype": U, "change": U, "remove": U, "drop": D}
ONLY_ADDS = ("add", "index")
COMPARED_VALUES = 20_000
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
    fields, rules = (old.indexed_fields, old.json_schema) if old else (frozenset(), None)
    found += [Difference("index", NO_TABLE, field) for field in sorted(new.indexed_fields - fields)]
    found += [Difference("unindex", NO_TABLE, field) for field in sorted(fields - new.indexed_fields)]
    if rules != new.json_schema and not (rules and new.json_schema and _are_alike(rules, new.json_schema)):
        found.append(Difference("change" if new.json_schema else "remove", NO_TABLE))
    return found


def _are_alike(one: str, other: str) -> bool:
    if count_values(one) + count_values(other) > COMPARED_VALUES or len(one) + len(other) > MIB:
        return JsonText(one).on_one_line() == JsonText(other).on_one_line()
    return ranked(decode(one)) == ranked(decode(other))


def is_upgrade(old: Schema | None, new: Schema) -> bool:
    """Returns False if the stored schema stays in force, and refuses if the two cannot be reconciled."""
    if old is None or new.major > old.major:
        return True
    if new.major < old.major:
        raise Refusal(Error.SchemaVersionConflict, f"version {new.version} is older than the stored {old.version}")
    if new.id and old.id and new.id != old.id:
        raise Refusal(Error.SchemaVersionConflict, "another schema-id needs a newer major version")
    if new.minor == old.minor and differences(old, new):
        message = f"version {old.version} is stored with other content; give the whole schema under a newer version"
        raise Refusal(Error.SchemaVersionConflict, message)
    return new.minor > old.minor


def why_it_stands(old: Schema | None, new: Schema | None) -> str | None:
    if old and new and new.major == old.major and new.minor < old.minor:
        return f"schema version {old.version} stands, because the given {new.version} is an older minor version"
    return None


def check_unused(old: Schema | None, new: Schema, users: Collection[str]) -> None:
    if old and new.major > old.major and users:
        names = ", ".join(sorted(users))
        message = f"version {new.version} must wait until the services on {old.version} are undeployed: {names}"
        raise Refusal(Error.SchemaVersionConflict, message)


def rights_needed(changes: list[Difference]) -> int:
    return sum({RIGHT_FOR[change.kind] for change in changes})


def upgraded(definition: Definition, new: Schema, changes: list[Difference], *, drop_data: bool) -> Definition:
    old = definition.schema
    beyond_adding = [change for change in changes if change.kind not in ONLY_ADDS]
    if old and new.major == old.major and beyond_adding:
        raise Refusal(Error.SchemaViolation, f"a minor version may only add, but this would {beyond_adding[0]}")
    losses = [change for change in changes if change.kind in LOSES_DATA]
    if losses and not drop_data:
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
    retyped = {(loss.table, loss.column) for loss in losses}
    indexes: dict[str, dict[str, Index]] = {}
    numbers = count(definition.indexes_made)
    for table, field in indexed(new):
        kept = None if (table, field) in retyped else definition.indexes.get(table, {}).get(field)
        is_empty = table != NO_TABLE and table not in definition.tables
        indexes.setdefault(table, {})[field] = kept or Index(next(numbers), is_built=is_empty)
    reindexed = {
        table for table in (NO_TABLE, *definition.tables) if indexes.get(table) != definition.indexes.get(table)
    }
    return replace(
        definition,
        schema=new,
        cells=cells,
        indexes=indexes,
        indexes_made=next(numbers),
        epoch=definition.epoch + 1,
        backfill_tables=definition.backfill_tables | reindexed | {loss.table for loss in losses},
        is_clearing=bool(losses),
    )


def indexed(schema: Schema) -> list[tuple[str, str]]:
    columns = [(table, name) for table, each in schema.tables.items() for name, it in each.items() if it.indexed]
    return columns + [(NO_TABLE, field) for field in sorted(schema.indexed_fields)]
