"""Reads the URL parameters of the routes that have no XML body."""

from collections.abc import Iterable

from ads.model.commands import RestoreOptions
from ads.model.dataspaces import Interest, Reference
from ads.model.errors import Error, Refusal
from ads.model.limits import KEY_BYTES, NAME_CHARACTERS
from ads.model.requests import size_of
from ads.model.spellings import NAME_HINT
from ads.protocol.attributes import is_name_character

Parameters = Iterable[tuple[str, str]]

NAMING = ("dataspace", "owner", "private")
BOOLEANS = {None: None, "true": True, "1": True, "false": False, "0": False}


def _given(parameters: Parameters, what: str, known: tuple[str, ...]) -> dict[str, str]:
    given: dict[str, str] = {}
    for name, value in parameters:
        if name not in known or name in given:
            raise Refusal(Error.InvalidRequest, f"{what} takes each of these once: {', '.join(known)}")
        if size_of(value) > KEY_BYTES:
            raise Refusal(Error.LimitExceeded, f"{name} holds at most {KEY_BYTES:,} bytes")
        given[name] = value
    return given


def _flag(given: dict[str, str], name: str) -> bool | None:
    if given.get(name) not in BOOLEANS:
        raise Refusal(Error.InvalidRequest, f"{name} is true or false")
    return BOOLEANS[given.get(name)]


def _reference(given: dict[str, str], what: str) -> Reference:
    if not given.get("dataspace") or "/" in given["dataspace"]:
        raise Refusal(Error.InvalidRequest, f"{what} needs dataspace=NAME")
    return Reference(given["dataspace"], given.get("owner"), _flag(given, "private"))


def _checked_name(name: str) -> str:
    if not (0 < len(name) <= NAME_CHARACTERS and all(map(is_name_character, name))):
        raise Refusal(Error.InvalidRequest, f"a name is {NAME_HINT}")
    return name


def read_watch(parameters: Parameters, last_id: str | None) -> tuple[Reference, Interest, str | None]:
    """Prefers the Last-Event-ID header to `after`, because a browser reconnects to the URL that it began with."""
    given = _given(parameters, "a watch", (*NAMING, "key", "table", "after"))
    interest = Interest(prefix=given.get("key", ""), table=given.get("table"))
    return _reference(given, "a watch"), interest, last_id or given.get("after")


def read_backup(parameters: Parameters) -> Reference | None:
    given = _given(parameters, "a backup", NAMING)
    return _reference(given, "a backup of one dataspace") if given else None


def read_upload(parameters: Parameters) -> str:
    if (name := _given(parameters, "an upload", ("name",)).get("name")) is None:
        raise Refusal(Error.InvalidRequest, "an upload needs name=NAME")
    return _checked_name(name)


def read_restore(parameters: Parameters) -> RestoreOptions:
    given = _given(parameters, "a restore", ("dataspace", "owner", "as", "instance-id", "replace"))
    name = _checked_name(given["as"]) if "as" in given else None
    only = _reference(given, "a restore of one dataspace") if given.keys() & NAMING else None
    return RestoreOptions(only, name, given.get("instance-id"), bool(_flag(given, "replace")))
