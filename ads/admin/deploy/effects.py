"""Puts a plan's changes into words, and marks those that an admin must not overlook."""

from collections.abc import Iterator
from decimal import Decimal

from ads.admin import edits, schema_rules
from ads.admin.deploy.needs import Need
from ads.model.dataspaces import Definition, Listener, Schema
from ads.model.deployments import Archive, Effect
from ads.model.rights import LEVELS, NO_RIGHTS, Rights, describe_keys, letters
from ads.model.services import Service

REGISTERED_RIGHTS = ("schema_crud", "dataspace_crud")
MAY_LOSE_DATA = {"default_ttl_ms": "items expire", "delete_on_undeployment": "undeploying can delete its data"}


def on_service(old: Service | None, new: Service) -> Iterator[Effect]:
    name = new.name
    if not old:
        yield Effect("service", name, "is registered, and gets a token")
        old = Service(name=name, signing_secret="")
    if old.endpoint != new.endpoint:
        yield Effect("endpoint", name, _change("endpoint", old.endpoint, new.endpoint), caution=True)
    for level in REGISTERED_RIGHTS:
        if (before := getattr(old, level)) != (after := getattr(new, level)):
            text = _change(f"{edits.spelt(level)} on its private dataspaces", letters(before), letters(after))
            yield Effect("right", name, text, caution=bool(after & ~before))
    if old.priority != new.priority:
        yield Effect("setting", name, _change("priority", old.priority, new.priority))


def on_archives(service: str, old: list[Archive], new: list[Archive]) -> Iterator[Effect]:
    before, after = ({each.name: each for each in archives} for archives in (old, new))
    for name in sorted(before.keys() - after.keys()):
        yield Effect("archive", service, f"{name} leaves the deploy folder")
    for name, archive in after.items():
        if archive != before.get(name):
            verb = "is replaced in" if name in before else "lands in"
            yield Effect("archive", service, f"{name} ({archive.size:,} bytes) {verb} the deploy folder")


def on_creation(new: Definition, instance_id: str) -> Effect:
    traits = ["private" if new.owner else "public", new.data_type, *["encrypted"] * bool(new.wrapped_key)]
    return Effect("dataspace", new.full_name, f"is created on {instance_id}: {', '.join(traits)}")


def on_removal(old: Definition) -> Effect:
    return Effect("loss", old.full_name, "is deleted with all its data", caution=True)


def on_definition(old: Definition, new: Definition, needs: list[Need]) -> Iterator[Effect]:
    if new.schema and new.schema != old.schema:
        yield from _on_schema(old, new.schema)
    elif old.schema:
        for version in sorted({each.spec.schema.version for each in needs if each.spec.schema} - {old.schema.version}):
            yield Effect("schema", old.full_name, f"stays at version {old.schema.version}, which serves {version}")
    yield from _on_settings(old, new)
    yield from _on_rights(old, new, needs)
    yield from _on_listeners(old, new)


def _on_schema(old: Definition, schema: Schema) -> Iterator[Effect]:
    yield Effect("schema", old.full_name, _change("schema version", old.schema and old.schema.version, schema.version))
    for change in schema_rules.differences(old.schema, schema):
        if change.kind in schema_rules.LOSES_DATA:
            yield Effect("loss", old.full_name, f"{change}, which loses its data", caution=True)
        elif change.kind == "add":
            columns = [(name, it) for name, it in schema.tables[change.table].items() if change.column in (None, name)]
            types = (f"{'' if change.column else name} {it.type}{' indexed' * it.indexed}" for name, it in columns)
            yield Effect("schema", old.full_name, f"{change} ({', '.join(map(str.strip, types))})")
        else:
            yield Effect("schema", old.full_name, str(change))


def _on_settings(old: Definition, new: Definition) -> Iterator[Effect]:
    for name in edits.SETTINGS:
        if (before := getattr(old, name)) != (after := getattr(new, name)):
            text = _change(edits.spelt(name), _setting(name, before), _setting(name, after))
            if risk := after and MAY_LOSE_DATA.get(name):
                text += f", so {risk}"
            yield Effect("setting", old.full_name, text, caution=bool(after) and old.state != "pending")


def _setting(name: str, value: int) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if not value else f"{Decimal(value) / 1000:f} s" if name == "default_ttl_ms" else f"{value:,}"


def _on_rights(old: Definition, new: Definition, needs: list[Need]) -> Iterator[Effect]:
    for service in [] if old.owner else sorted({*old.grants, *new.grants}):
        before, after = old.grants.get(service, NO_RIGHTS), new.grants.get(service, NO_RIGHTS)
        askers = [each.service for each in needs if service in each.spec.grants]
        if before == after and not askers:
            continue
        if before == after:
            text = f"{service} keeps {_rights(after)}"
        elif before and after:
            text = f"{service} gets {_rights(after)}, in place of {_rights(before)}"
        else:
            text = f"{service} gets {_rights(after)}" if after else f"{service} loses {_rights(before)}"
        is_for_another = bool(askers) and service not in askers
        text += f"; {askers[0]} asks this for another service" if is_for_another else ""
        yield Effect("right", old.full_name, text, caution=is_for_another or bool(after.schema or after.dataspace))


def _rights(rights: Rights) -> str:
    masks = ((level, getattr(rights, level)) for level in LEVELS)
    narrow = [f"data {letters(each.data)}{describe_keys(each.table, each.prefix)}" for each in rights.scopes]
    return " and ".join([f"{level} {letters(mask)}" for level, mask in masks if mask] + narrow)


def _on_listeners(old: Definition, new: Definition) -> Iterator[Effect]:
    for key in sorted({*old.listeners, *new.listeners}):
        before, after = old.listeners.get(key), new.listeners.get(key)
        had, has = (set(each.services if each else ()) for each in (before, after))
        if gone := ", ".join(sorted(had - has)):
            yield Effect("listener", old.full_name, f"listener {key} no longer tells {gone}")
        if after and (has - had or not before or before.interest != after.interest):
            yield Effect("listener", old.full_name, f"listener {key} {_tells(after)}", caution=True)


def _tells(listener: Listener) -> str:
    interest = listener.interest
    text = f"tells {', '.join(sorted(listener.services))} of {', '.join(sorted(interest.operations))}"
    return text + describe_keys(interest.table, interest.prefix)


def _change(what: str, before: object, after: object) -> str:
    return f"{what}: {'none' if before in ('', None) else before} -> {'none' if after == '' else after}"
