"""Reads a large ADS-request a piece at a time, since its whole tree could take thirty times the body's memory."""

from collections.abc import Iterator

from ads.model.limits import Limits
from ads.model.requests import Idempotency, Request
from ads.protocol.documents import WITH_ITEMS, Element, growing_tree, validate
from ads.protocol.requests import begin_request, check_whole, read_operations


class LargeRequest:
    def __init__(self, body: bytes, limits: Limits, idempotency: Idempotency | None) -> None:
        self._body = body
        self._limits = limits
        self._idempotency = idempotency
        self._is_continued = False
        self.root: Element | None = None
        self.request: Request | None = None

    def steps(self) -> Iterator[None]:
        """Each is brief. After the last, `request` is whole and `root` has no content."""
        root = None
        for root in growing_tree(self._body, self._limits):
            if root is not None and len(root):
                self._read_finished(root)
            yield
        if root is not None:
            self.root = root
            request = self._read(root)
            if request.atomic or self._idempotency:
                check_whole(request, root)
            del root[:]

    def _read_finished(self, root: Element) -> None:
        """Takes out of the tree all but the last operation, and of that all but the last item."""
        piece, (*finished, last) = _emptied(root), root
        piece.extend(finished)
        is_cut = last.tag in WITH_ITEMS and len(last) > 1
        if is_cut:
            piece.append(part := _emptied(last))
            part.extend(last[:-1])
        if len(piece):
            self._read(piece)
            self._is_continued = is_cut

    def _read(self, piece: Element) -> Request:
        validate(piece, "request", "ADS-request", self._limits)
        request = self.request = self.request or begin_request(piece, self._idempotency)
        operations, first = request.operations, len(request.operations)
        read_operations(piece, request, self._limits)
        if self._is_continued:
            rest, begun = operations.pop(first), operations[first - 1]
            begun.has_counter |= rest.has_counter
            if isinstance(end := begun.parts[-1], list) and isinstance(rest.parts[0], list):
                end += rest.parts.pop(0)  # type: ignore[arg-type]
            begun.parts += rest.parts
        return request


def _emptied(element: Element) -> Element:
    copy = element.makeelement(element.tag, dict(element.attrib))
    copy.sourceline = min(element.sourceline or 1, 2**16 - 1)  # type: ignore[misc]
    return copy
