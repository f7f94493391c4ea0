"""Writes an ADS-event, and reads what a watcher asks for."""

from collections.abc import Iterable, Sequence

from ads.model.dataspaces import Interest, Reference
from ads.model.errors import Error, Refusal
from ads.model.events import EventGroup
from ads.model.limits import KEY_BYTES
from ads.model.requests import size_of
from ads.protocol import markup
from ads.protocol.responses import XmlRenderer

WATCH_PARAMETERS = ("dataspace", "key", "table", "owner", "private", "after")
BOOLEANS = {None: None, "true": True, "1": True, "false": False, "0": False}


def read_watch(parameters: Iterable[tuple[str, str]], last_id: str | None) -> tuple[Reference, Interest, str | None]:
    """The header wins over `after`, because a browser reconnects to the URL that it began with."""
    given: dict[str, str] = {}
    for name, value in parameters:
        if name not in WATCH_PARAMETERS or name in given:
            raise Refusal(Error.InvalidRequest, f"a watch takes each of these once: {', '.join(WATCH_PARAMETERS)}")
        if size_of(value) > KEY_BYTES:
            raise Refusal(Error.LimitExceeded, f"{name} holds at most {KEY_BYTES:,} bytes")
        given[name] = value
    if not given.get("dataspace") or "/" in given["dataspace"]:
        raise Refusal(Error.InvalidRequest, "a watch needs dataspace=NAME")
    if given.get("private") not in BOOLEANS:
        raise Refusal(Error.InvalidRequest, "private is true or false")
    reference = Reference(given["dataspace"], given.get("owner"), BOOLEANS[given.get("private")])
    return reference, Interest(prefix=given.get("key", ""), table=given.get("table")), last_id or given.get("after")


class XmlEventRenderer(XmlRenderer):
    """What it writes is one line, since line breaks in text are escaped."""

    def render_groups(self, groups: Sequence[EventGroup]) -> bytes:
        parts: list[bytes] = []
        for group in groups:
            values = {"table": group.table, "service": group.service, "time": markup.timestamp(group.time_ms)}
            parts += (
                f"<{group.operation}{markup.attributes(values)}>".encode(),
                self.render_items(group.outcomes, rows=group.table is not None, written=False),
                f"</{group.operation}>".encode(),
            )
        return b"".join(parts)

    def render_event(self, attributes: dict[str, str | None], content: bytes) -> bytes:
        return b"<ADS-event%s>%s</ADS-event>" % (markup.attributes(attributes).encode(), content)

    def render_gap(self) -> bytes:
        return b"<gap/>"
