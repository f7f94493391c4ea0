"""Keeps what a request reads within the reply's limits."""

from bisect import bisect_right
from itertools import accumulate

from msgspec import Struct

from ads.model.errors import Error, Failure
from ads.model.limits import Limits
from ads.model.requests import size_of
from ads.model.results import Outcome, Renderer

TOO_MUCH = Failure(Error.LimitExceeded, "this would pass the reply's size limit; ask for less, or page with limit")

# For the elements around the items.
MARGIN_BYTES = 8192


class ReplyRoom(Struct, gc=False):
    renderer: Renderer
    items: int
    size: int

    @classmethod
    def whole(cls, renderer: Renderer, limits: Limits) -> "ReplyRoom":
        return cls(renderer, limits.reply_items, limits.reply_bytes - min(MARGIN_BYTES, limits.reply_bytes // 8))

    def copy(self) -> "ReplyRoom":
        return ReplyRoom(self.renderer, self.items, self.size)

    def spend(self, items: int, chunk: bytes) -> bytes:
        self.items -= items
        self.size -= len(chunk)
        return chunk

    def fit(self, outcomes: list[Outcome], tag: str, *, written: bool = False) -> tuple[int, bytes]:
        """Renders the first outcomes that there is room for, and says how many they were."""
        render = self.renderer.render_items
        if len(outcomes) <= self.items:
            chunk = render(outcomes, tag, written=written)
            if len(chunk) <= self.size:
                return len(outcomes), self.spend(len(outcomes), chunk)
        chunks = []
        for outcome in outcomes:
            chunk = render((outcome,), tag, written=written)
            if self.items <= 0 or len(chunk) > self.size:
                break
            chunks.append(self.spend(1, chunk))
        return len(chunks), b"".join(chunks)

    def fit_or_fail(self, outcomes: list[Outcome], tag: str) -> tuple[bytes, int]:
        """Renders every outcome of a `get`, turning those that do not fit into failures, and counts these."""
        count, chunk = self.fit(outcomes if len(outcomes) == 1 else self._plausible(outcomes), tag)
        if count == len(outcomes):
            return chunk, 0
        cut = sum(not each.failure for each in outcomes[count:])
        rest = outcomes[count:] = [Outcome(each.key, failure=each.failure or TOO_MUCH) for each in outcomes[count:]]
        return chunk + self.spend(len(rest), self.renderer.render_items(rest, tag, written=False)), cut

    def _plausible(self, outcomes: list[Outcome]) -> list[Outcome]:
        """One large item asked for a thousand times must be caught before it is rendered."""
        sizes = [len(each.value) if type(each.value) is str else size_of(each.value) for each in outcomes]
        return outcomes if sum(sizes) <= self.size else outcomes[: bisect_right(list(accumulate(sizes)), self.size)]
