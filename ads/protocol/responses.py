"""Writes an ADS-response."""

import base64
from collections.abc import Sequence

from ads.model.dataspaces import Definition
from ads.model.errors import Failure
from ads.model.requests import OperationResult, Outcome, Range, Scalar
from ads.protocol.markup import DECLARATION, attributes, escape, failed_element, timestamp


def render_response(definition: Definition, results: list[OperationResult], conversation_id: str | None) -> bytes:
    # Names hold nothing that needs escaping.
    start = f'<ADS-response dataspace="{definition.name}" data-type="{definition.data_type}"'
    if definition.owner:
        start += f' owner="{definition.owner}"'
    if conversation_id is not None:
        start += f' conversation-id="{escape(conversation_id)}"'
    parts = [DECLARATION, f"{start}>".encode()]
    for result in results:
        table = f' table="{result.table}"' if result.table else ""
        if result.failure:
            parts.append(failed_element(result.name, table, result.failure).encode())
        else:
            parts += (f"<{result.name}{table}>".encode(), *result.chunks, f"</{result.name}>".encode())
    parts.append(b"</ADS-response>\n")
    return b"".join(parts)


class XmlRenderer:
    def render_items(self, outcomes: Sequence[Outcome], *, rows: bool, written: bool) -> bytes:
        tag = "row" if rows else "entry"
        success = ' success="true"' if written else ""
        parts = []
        for outcome in outcomes:
            key, value = escape(outcome.key), outcome.value
            if outcome.failure:
                version = f' version="{outcome.version}"' if outcome.version else ""
                parts.append(failed_element(tag, f' key="{key}"{version}', outcome.failure))
                continue
            expires = f' expires="{timestamp(outcome.expires)}"' if outcome.expires and not written else ""
            if type(value) is str:
                parts.append(
                    f'<entry key="{key}"{success} value="{escape(value)}" version="{outcome.version}"{expires}/>'
                )
            elif value is None:
                parts.append(f'<{tag} key="{key}"{success} version="{outcome.version}"{expires}/>')
            elif rows:
                parts.append(f'<row key="{key}" version="{outcome.version}"{expires}>{_columns(value)}</row>')
            else:
                text = f'value="{_base64(value)}" encoding="base64"'
                parts.append(f'<entry key="{key}" {text} version="{outcome.version}"{expires}/>')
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


def _columns(columns: dict[str, Scalar]) -> str:
    return "".join(
        [
            f'<col cn="{name}">{escape(value)}</col>'
            if isinstance(value, str)
            else f'<col cn="{name}" encoding="base64">{_base64(value)}</col>'
            for name, value in columns.items()
        ]
    )


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()
