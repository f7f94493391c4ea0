"""Writes an ADS-response."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

from ads.model.dataspaces import Definition
from ads.model.errors import Failure
from ads.model.json_values import parts_of
from ads.model.requests import Group, Query, Range, Scalar
from ads.model.results import EventGroup, OperationResult, Outcome
from ads.model.spellings import NAME
from ads.protocol import markup
from ads.protocol.markup import (
    DECLARATION,
    attributes,
    document,
    element,
    escape,
    escape_text,
    failed_element,
    needs_escaping,
    timestamp,
    to_base64,
)


def render_group(query: Query, group: Group) -> bytes:
    parts = [_value("by", field, value) for field, value in zip(query.group_by, group.by, strict=True)]
    parts += [_value(each.function, each.field, it) for each, it in zip(query.aggregates, group.results, strict=True)]
    return f"<group>{''.join(parts)}</group>".encode()


def _value(tag: str, field: str | None, value: str | bytes | None) -> str:
    if isinstance(value, bytes):
        return element(tag, {"field": field, "encoding": "base64"}, to_base64(value))
    return element(tag, {"field": field, "missing": value is None or None}, escape_text(value or ""))


def render_response(
    definition: Definition, results: Iterable[OperationResult], conversation_id: str | None
) -> list[bytes]:
    """In parts, for the caller to join."""
    parts = [_start(definition.name, definition.data_type, definition.owner), b">"]
    if conversation_id is not None:
        parts.insert(1, f' conversation-id="{escape(conversation_id)}"'.encode())
    for result in results:
        table = f' table="{result.table}"' if result.table else ""
        if result.failure:
            parts.append(failed_element(result.name, table, result.failure).encode())
        else:
            if result.examined is not None:
                table += attributes({"examined": result.examined, "more": result.more or None})
            parts += (f"<{result.name}{table}>".encode(), *result.chunks, f"</{result.name}>".encode())
    parts.append(b"</ADS-response>\n")
    return parts


@lru_cache(1024)
def _start(name: str, data_type: str, owner: str | None) -> bytes:
    return (
        DECLARATION + f"<ADS-response{attributes({'dataspace': name, 'data-type': data_type, 'owner': owner})}".encode()
    )


class XmlRenderer:
    render_group = staticmethod(render_group)

    def render_items(self, outcomes: Sequence[Outcome], tag: str, *, written: bool) -> bytes:
        if len(outcomes) > 1 and (plain := _plain_items(outcomes, tag, written)):
            return plain.encode()
        success = ' success="true"' if written else ""
        parts = []
        for outcome in outcomes:
            key, value = escape(outcome.key), outcome.value
            if outcome.failure:
                version = f' version="{outcome.version}"' if outcome.version else ""
                parts.append(failed_element(tag, f' key="{key}"{version}', outcome.failure))
                continue
            expires = f' expires="{timestamp(outcome.expires)}"' if outcome.expires and not written else ""
            if value is None:
                parts.append(f'<{tag} key="{key}"{success} version="{outcome.version}"{expires}/>')
            elif tag == "entry":
                text = f'"{escape(value)}"' if type(value) is str else f'"{to_base64(value)}" encoding="base64"'
                parts.append(f'<entry key="{key}"{success} value={text} version="{outcome.version}"{expires}/>')
            elif tag == "row":
                parts.append(f'<row key="{key}" version="{outcome.version}"{expires}>{_columns(value)}</row>')
            else:
                parts.append(_document(key, outcome, expires))
        return "".join(parts).encode()

    def render_range(
        self, span: Range, chunks: list[bytes], *, more: bool = False, count: int | None = None
    ) -> list[bytes]:
        values = {
            "key": span.prefix,
            "success": count is not None or None,
            "count": count,
            "more": more or None,
        }
        return [f"<{span.element}{attributes(values)}>".encode(), *chunks, f"</{span.element}>".encode()]

    def render_failed_range(self, span: Range, failure: Failure, count: int | None = None) -> bytes:
        return failed_element(span.element, attributes({"key": span.prefix, "count": count}), failure).encode()


def _plain_items(outcomes: Sequence[Outcome], tag: str, written: bool) -> str | None:
    """The usual run of items: all alike, and with nothing to escape, which one look at all their text can tell."""
    if written:
        keys = [each.key for each in outcomes if each.value is None and each.failure is None]
        if len(keys) < len(outcomes) or needs_escaping("".join(keys)):
            return None
        return "".join([f'<{tag} key="{it.key}" success="true" version="{it.version}"/>' for it in outcomes])
    values = [each.value for each in outcomes if each.value is not None and not each.expires]
    if tag == "document" or len(values) < len(outcomes):
        return None
    try:
        text = "".join(chain.from_iterable(map(dict.values, values)) if tag == "row" else values)
    except TypeError:  # Some of it is bytes.
        return None
    if needs_escaping(text) or needs_escaping("".join([each.key for each in outcomes])):
        return None
    if tag == "entry":
        return "".join([f'<entry key="{it.key}" value="{it.value}" version="{it.version}"/>' for it in outcomes])
    parts = []
    for outcome in outcomes:
        parts.append(f'<row key="{outcome.key}" version="{outcome.version}">')
        for name, value in outcome.value.items():
            parts.append(f'<col cn="{name}">{value}</col>')
        parts.append("</row>")
    return "".join(parts)


def _columns(columns: dict[str, Scalar]) -> str:
    return "".join(
        [
            f'<col cn="{name}">{escape(value)}</col>'
            if isinstance(value, str)
            else f'<col cn="{name}" encoding="base64">{to_base64(value)}</col>'
            for name, value in columns.items()
        ]
    )


def _document(key: str, outcome: Outcome, expires: str) -> str:
    text, attempts, lease_end = parts_of(outcome.value)
    lease = f' attempts="{attempts}"' if attempts else ""
    if lease_end:
        lease += f' leased-until="{timestamp(lease_end)}"'
    if outcome.lease_id:
        lease += f' lease-id="{outcome.lease_id}"'
    return f'<document key="{key}" version="{outcome.version}"{expires}{lease}>{escape_text(text)}</document>'


def render_refusal(tag: str, failure: Failure, root: dict[str, str]) -> bytes:
    """`root` has the request's attributes. They may be invalid, so only what is valid in a reply is echoed."""
    echoed: dict[str, str | None] = {}
    if tag == "ADS-admin":
        echoed["function"] = root.get("function")
    elif NAME.fullmatch(name := root.get("dataspace", "")):
        echoed["dataspace"] = name
    echoed["conversation-id"] = root.get("conversation-id")
    return document(failed_element(tag, attributes(echoed), failure))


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
