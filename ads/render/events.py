"""Writes an ADS-event."""

from collections.abc import Sequence

from ads.model.events import EventGroup
from ads.render import markup
from ads.render.responses import XmlRenderer


class XmlEventRenderer(XmlRenderer):
    """What it writes is one line, since line breaks in text are escaped."""

    def render_groups(self, groups: Sequence[EventGroup]) -> bytes:
        parts: list[bytes] = []
        for group in groups:
            values = {"table": group.table, "service": group.service, "time": markup.timestamp(group.time_ms)}
            parts += (
                f"<{group.operation}{markup.attributes(values)}>".encode(),
                self.render_items(group.outcomes, group.tag, written=False),
                f"</{group.operation}>".encode(),
            )
        return b"".join(parts)

    def render_event(self, attributes: dict[str, str | None], content: bytes) -> bytes:
        return b"<ADS-event%s>%s</ADS-event>" % (markup.attributes(attributes).encode(), content)

    def render_gap(self) -> bytes:
        return b"<gap/>"
