"""Writes an ADS-response or an ADS-event from outcomes, and a reply whose root carries an error."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

import msgspec

from ads.model.dataspaces import COLUMN, ITEM_KINDS, KEY_VALUE, Definition
from ads.model.errors import Failure
from ads.model.json_values import parts_of
from ads.model.requests import Scalar
from ads.model.results import EventGroup, Figure, Groups, OperationResult, Outcome, RangeResult
from ads.model.spellings import NAME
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
from ads.protocol.root_tags import TRANSACTION

GAP = b"<gap/>"
FEW_ITEMS = 4


def render_response(
    definition: Definition, results: list[OperationResult], conversation_id: str | None
) -> Iterator[bytes]:
    """Yields the reply in pieces. It empties the results as it goes, so that a large reply is in memory only once."""
    data_type = definition.data_type
    start = _start(definition.name, data_type, definition.owner)
    yield start if conversation_id is None else start[:-1] + f' conversation-id="{escape(conversation_id)}">'.encode()
    for result in results:
        name, values = result.name, f' table="{result.table}"' if result.table else ""
        if result.failure:
            yield failed_element(name, values, result.failure).encode()
            continue
        if result.examined is not None:
            values += attributes({"examined": result.examined, "more": result.more or None})
        yield f"<{name}{values}>".encode()
        (parts := result.parts).reverse()
        while parts:
            if isinstance(part := parts.pop(), RangeResult):
                yield from _range(part, data_type)
            else:
                yield part if isinstance(part, bytes) else render_part(part, data_type, result.reports_success)
        yield f"</{name}>".encode()
    yield b"</ADS-response>\n"


def render_transaction(
    parts: Iterable[tuple[Definition, int]], results: list[OperationResult], conversation_id: str | None
) -> Iterator[bytes]:
    """Takes each part's dataspace with the number of its operations."""
    echo = "" if conversation_id is None else f' conversation-id="{escape(conversation_id)}"'
    yield DECLARATION + f"<ADS-transaction{echo}>".encode()
    first = 0
    for definition, count in parts:
        pieces = render_response(definition, results[first : (first := first + count)], None)
        yield next(pieces).removeprefix(DECLARATION)
        yield from pieces
    yield b"</ADS-transaction>\n"


@lru_cache(1024)
def _start(name: str, data_type: str, owner: str | None) -> bytes:
    values = attributes({"dataspace": name, "data-type": data_type, "owner": owner})
    return DECLARATION + f"<ADS-response{values}>".encode()


def _range(result: RangeResult, data_type: str) -> Iterator[bytes]:
    reports_success = result.deleted is not None
    if result.failure:
        values = attributes({"key": result.prefix, "count": result.deleted})
        yield failed_element(result.element, values, result.failure).encode()
        return
    values = attributes({"success": reports_success or None, "count": result.deleted, "more": result.more or None})
    yield f'<{result.element} key="{escape(result.prefix)}"{values}>'.encode()
    result.pages.reverse()
    while result.pages:
        yield render_part(result.pages.pop(), data_type, reports_success)
    yield f"</{result.element}>".encode()


def measure(part: list[Outcome] | Groups, data_type: str, reports_success: bool) -> int:
    return len(render_part(part, data_type, reports_success))


def render_part(outcomes: list[Outcome] | Groups, data_type: str, reports_success: bool) -> bytes:
    if isinstance(outcomes, Groups):
        return "".join([f"<group>{''.join(map(_figure, group))}</group>" for group in outcomes.figures]).encode()
    tag = ITEM_KINDS[data_type]
    if len(outcomes) > FEW_ITEMS and (plain := _plain_items(outcomes, tag, reports_success)):
        return plain.encode()
    success = ' success="true"' if reports_success else ""
    parts = []
    for outcome in outcomes:
        key, value = escape(outcome.key), outcome.value
        if outcome.failure:
            version = f' version="{outcome.version}"' if outcome.version else ""
            parts.append(failed_element(tag, f' key="{key}"{version}', outcome.failure))
            continue
        expires = f' expires="{timestamp(outcome.expires)}"' if outcome.expires and not reports_success else ""
        if value is None:
            version = f'version="{outcome.version}"' if outcome.version else 'absent="true"'
            parts.append(f'<{tag} key="{key}"{success} {version}{expires}/>')
        elif tag == "entry":
            text = f'"{escape(value)}"' if type(value) is str else f'"{to_base64(value)}" encoding="base64"'
            parts.append(f'<entry key="{key}"{success} value={text} version="{outcome.version}"{expires}/>')
        elif tag == "row":
            parts.append(f'<row key="{key}"{success} version="{outcome.version}"{expires}>{_columns(value)}</row>')
        elif reports_success:  # This is a counter's new number.
            parts.append(f'<document key="{key}"{success} value="{value}" version="{outcome.version}"/>')
        else:
            parts.append(_document(key, outcome, expires))
    return "".join(parts).encode()


def _figure(figure: Figure) -> str:
    tag, field, value = figure
    if isinstance(value, bytes):
        return element(tag, {"field": field, "encoding": "base64"}, to_base64(value))
    return element(tag, {"field": field, "missing": value is None or None}, escape_text(value or ""))


def _plain_items(outcomes: list[Outcome], tag: str, reports_success: bool) -> str | None:
    """Renders items that are all alike and need no escaping, as is usual. Returns None for any others."""
    if reports_success:
        keys = [each.key for each in outcomes if each.value is None and each.failure is None]
        if len(keys) < len(outcomes) or needs_escaping("".join(keys)):
            return None
        return _filled([f'<{tag} key="', '" success="true" version="', '"/>'], keys, _versions(outcomes))
    values = [each.value for each in outcomes if each.value is not None and not each.expires]
    if tag == "document" or len(values) < len(outcomes):
        return None
    try:
        text = "".join(chain.from_iterable(map(dict.values, values)) if tag == "row" else values)
    except TypeError:  # Some values are bytes.
        return None
    if needs_escaping(text) or needs_escaping("".join(keys := [each.key for each in outcomes])):
        return None
    if tag == "entry":
        return _filled(['<entry key="', '" value="', '" version="', '"/>'], keys, values, _versions(outcomes))
    parts = []
    for outcome in outcomes:
        parts.append(f'<row key="{outcome.key}" version="{outcome.version}">')
        for name, value in outcome.value.items():
            parts.append(f'<col cn="{name}">{value}</col>')
        parts.append("</row>")
    return "".join(parts)


def _filled(template: list[str], *columns: list[str]) -> str:
    """Repeats the template with the columns' texts between its parts, which is quicker than formatting each item."""
    width = 2 * len(columns) + 1
    parts = [part for literal in template for part in (literal, "")][:width] * len(columns[0])
    for number, column in enumerate(columns):
        parts[2 * number + 1 :: width] = column
    return "".join(parts)


def _versions(outcomes: list[Outcome]) -> list[str]:
    return msgspec.json.encode([each.version for each in outcomes])[1:-1].decode().split(",")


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
    """Echoes only those of the request's attributes in `root` that are valid in a reply."""
    echoed: dict[str, str | None] = {}
    if tag == "ADS-admin":
        echoed["function"] = root.get("function")
    elif TRANSACTION in root:
        tag = TRANSACTION
    elif NAME.fullmatch(name := root.get("dataspace", "")):
        echoed["dataspace"] = name
    echoed["conversation-id"] = root.get("conversation-id")
    return document(failed_element(tag, attributes(echoed), failure))


def render_changes(groups: Iterable[EventGroup], data_type: str) -> bytes:
    """Returns the content of an ADS-event. It is one line, since line breaks in text are escaped."""
    parts: list[bytes] = []
    for group in groups:
        values = attributes({"table": group.table, "service": group.service, "time": timestamp(group.time_ms)})
        if origin := group.origin:
            values += attributes(
                {"conversation-id": origin.conversation_id, "actor": origin.actor, "transaction": origin.transaction_id}
            )
        if any(group.previous):
            items = b"".join(_changed(*pair, data_type) for pair in zip(group.outcomes, group.previous, strict=True))
        else:
            items = render_part(group.outcomes, data_type, reports_success=False)
        parts += f"<{group.operation}{values}>".encode(), items, f"</{group.operation}>".encode()
    return b"".join(parts)


def _changed(outcome: Outcome, previous: Outcome | None, data_type: str) -> bytes:
    """Renders an item as a reply does, with `previous` as its last child."""
    item, end = render_part([outcome], data_type, reports_success=False), f"</{ITEM_KINDS[data_type]}>".encode()
    if not previous:
        return item
    start = item.removesuffix(end) if item.endswith(end) else item.removesuffix(b"/>") + b">"
    return start + _previous(previous, data_type).encode() + end


def _previous(old: Outcome, data_type: str) -> str:
    values = {"version": old.version, "expires": timestamp(old.expires) if old.expires else None}
    if old.value is None:
        return element("previous", values | {"omitted": True})
    if data_type == KEY_VALUE:
        is_text = isinstance(old.value, str)
        value = {"value": old.value} if is_text else {"value": to_base64(old.value), "encoding": "base64"}
        return element("previous", value | values)
    content = _columns(old.value) if data_type == COLUMN else escape_text(parts_of(old.value)[0])
    return element("previous", values, content)


def render_event(
    definition: Definition, cursor: str, content: bytes, listener_id: str | None = None, *, more: bool = False
) -> bytes:
    naming = {"dataspace": definition.name, "data-type": definition.data_type, "owner": definition.owner}
    values = attributes(naming | {"listener-id": listener_id, "cursor": cursor, "more": more or None})
    return b"<ADS-event%s>%s</ADS-event>" % (values.encode(), content)
