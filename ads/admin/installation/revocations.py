"""Keeps a journal of changed tokens and rights, so that this node can repeat revocations that the catalogue loses.

The journal holds the latest known value of each *fact* that has changed, and no secret. A fact is a token, a
registration, a service's rights on a dataspace, or its place in a listener. Its value is a mask, the whole
rights if some are narrow, or None once it is gone. Applying the journal can take rights away, but never gives any.
"""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ads.admin import edits
from ads.catalog import policy
from ads.model.dataspaces import Definition, Stored
from ads.model.limits import MIB
from ads.model.rights import CRUD, Rights
from ads.model.services import Service

log = logging.getLogger(__name__)

FILE_BYTES = 4 * MIB
"""A full file takes the place of the one before it, so the journal holds at least this much and at most twice."""
KINDS: dict[type[Stored], str] = {Service: "services", Definition: "dataspaces"}
"""Each kind has files of its own, so that no service can crowd out revoked tokens by changing its listeners."""

Facts = dict[str, int | Rights | None]
Line = tuple[int, int, Facts]
"""A line holds the era, a position in the catalogue's log, and the facts that changed there."""

_decode_line = msgspec.json.Decoder(Line).decode


def _mask(rights: Rights) -> int:
    return rights.data << 8 | rights.schema << 4 | rights.dataspace


def _rights(fact: int | Rights) -> Rights:
    return fact if isinstance(fact, Rights) else Rights(fact >> 8, fact >> 4 & CRUD, fact & CRUD)


def _token(service: Service, token_id: str) -> str:
    return f"token {service.name} {token_id}"


def _registration(service: Service) -> str:
    return f"service {service.name}"


def _grant(definition: Definition, service: str) -> str:
    return f"rights {definition.origin} {service}"


def _subscription(definition: Definition, listener_id: str, service: str) -> str:
    return f"listener {definition.origin} {listener_id} {service}"


def _facts(record: Stored | None) -> Facts:
    facts: Facts = {}
    if isinstance(record, Service):
        facts[_registration(record)] = _mask(Rights(0, record.schema_crud, record.dataspace_crud))
        facts |= {_token(record, token_id): 1 for token_id in record.tokens}
    elif isinstance(record, Definition):
        facts |= {_grant(record, service): it if it.scopes else _mask(it) for service, it in record.grants.items()}
        facts |= {_subscription(record, key, it): 1 for key, each in record.listeners.items() for it in each.services}
    return facts


class Revocations:
    def __init__(self, stem: Path) -> None:
        self._stem = stem

    def _path(self, kind: type[Stored], suffix: str = "") -> Path:
        return self._stem.with_name(f"{self._stem.name}.{KINDS[kind]}{suffix}")

    def note_change(self, era: int, position: int, old: Stored | None, new: Stored | None) -> None:
        kind = type(new or old)
        # A dataspace that is made or dropped withdraws nothing.
        if kind is Service or (kind is Definition and old and new):
            before, after = _facts(old), _facts(new)
            changed = {key: after.get(key) for key in before | after if before.get(key) != after.get(key)}
            self._append(kind, (era, position, changed))

    def catch_up(self, era: int, position: int, kind: type[Stored], records: Iterable[Stored]) -> None:
        """Compares the journal with a newly loaded catalogue, in which a revoked right may have been given again."""
        if known := self._read(kind):
            now = {key: value for record in records for key, value in _facts(record).items()}
            self._append(kind, (era, position, {key: now.get(key) for key in known if known[key] != now.get(key)}))

    def known(self) -> Facts:
        return self._read(Service) | self._read(Definition)

    def _append(self, kind: type[Stored], line: Line) -> None:
        if not line[2]:
            return
        path = self._path(kind)
        try:
            with open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                # The line break comes first, so that a line that a crash cut short spoils no other.
                file.write(b"\n" + msgspec.json.encode(line))
                if file.tell() > FILE_BYTES:
                    path.replace(self._path(kind, ".old"))
        except OSError as error:
            log.error("cannot note a change of rights in the data directory: %s", error.strerror)

    def _read(self, kind: type[Stored]) -> Facts:
        lines = []
        for suffix in (".old", ""):
            with suppress(FileNotFoundError):
                for text in self._path(kind, suffix).read_bytes().splitlines():
                    with suppress(msgspec.DecodeError):
                        lines.append(_decode_line(text))
        lines.sort(key=lambda line: line[:2])  # Workers append at their own pace.
        return {key: value for *_, facts in lines for key, value in facts.items()}


def narrowed_service(service: Service, known: Facts) -> Service | None:
    """Returns None for a removed service, unless it has a newer token, which shows that it was registered again."""
    service = service.keeping_tokens({key for key in service.tokens if known.get(_token(service, key), 1)})
    if (mask := known.get(_registration(service), 0xFF)) is None:
        return service if service.tokens else None
    rights = _rights(mask)
    schema, dataspace = service.schema_crud & rights.schema, service.dataspace_crud & rights.dataspace
    return replace(service, schema_crud=schema, dataspace_crud=dataspace)


def narrowed_definition(definition: Definition, known: Facts) -> Definition:
    grants = {
        service: left
        for service, rights in definition.grants.items()
        if (left := policy.limited_to(rights, _rights(known.get(_grant(definition, service), 0xFFF) or 0)))
    }
    new = replace(definition, grants=grants)
    for key, listener in definition.listeners.items():
        for service in listener.services:
            if not known.get(_subscription(definition, key, service), 1):
                new = edits.unsubscribed(new, service, [key])
    return replace(new, set_by_admin=new.set_by_admin | edits.changed_parts(definition, new))
