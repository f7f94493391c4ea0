"""Reads a large ADS-request a piece at a time, since its whole tree could take thirty times the body's memory."""

from collections.abc import Iterator

from ads.model.limits import Limits
from ads.model.requests import Idempotency, Request
from ads.protocol.requests import begin_request, check_whole, read_operations, read_transaction, validate_request
from ads.protocol.root_tags import TRANSACTION
from ads.protocol.schemas import Element, emptied
from ads.protocol.trees import WITH_ITEMS, growing_tree


class LargeRequest:
    def __init__(
        self, body: bytes, limits: Limits, idempotency: Idempotency | None, attributes: dict[str, str]
    ) -> None:
        """Fills `attributes` with those of the root element, as `read_request` does."""
        self._attributes = attributes
        self._body = body
        self._limits = limits
        self._idempotency = idempotency
        self._is_continued = False
        self.request: Request | None = None

    def steps(self) -> Iterator[None]:
        """Parses the body in short steps. `request` is complete after the last one."""
        root = None
        for root in growing_tree(self._body, self._limits):
            if root is not None and root.tag != TRANSACTION and len(root) and (len(root) > 1 or len(root[-1]) > 1):
                yield
                self._read_finished(root)
            yield
        if root is not None and root.tag == TRANSACTION:  # Its limits keep the tree small.
            self.request = read_transaction(root, self._limits, self._idempotency, self._attributes, is_narrow=False)
            check_whole(self.request, root)
        elif root is not None:
            request = self._read(root)
            if request.atomic or self._idempotency:
                check_whole(request, root)

    def _read_finished(self, root: Element) -> None:
        """Reads and removes everything in the tree except the last item of the last operation."""
        piece, (*finished, last) = emptied(root), root
        piece.extend(finished)
        is_cut = last.tag in WITH_ITEMS and len(last) > 1
        if is_cut:
            piece.append(part := emptied(last))
            part.extend(last[:-1])
        if len(piece):
            self._read(piece)
            self._is_continued = is_cut

    def _read(self, piece: Element) -> Request:
        validate_request(piece, self._limits, self._attributes, is_narrow=False)
        request = self.request = self.request or begin_request(piece, self._attributes, self._idempotency)
        operations, first = request.operations, len(request.operations)
        read_operations(piece, request, self._limits)
        if self._is_continued:
            rest, begun = operations.pop(first), operations[first - 1]
            begun.has_counter |= rest.has_counter
            begun.has_lease_id |= rest.has_lease_id
            if isinstance(end := begun.parts[-1], list) and isinstance(rest.parts[0], list):
                end += rest.parts.pop(0)  # type: ignore[arg-type]
            begun.parts += rest.parts
        return request
