"""What the parts of one request share."""

from msgspec import Struct

from ads.catalog.catalog import Dataspace
from ads.model.dataspaces import Definition
from ads.model.errors import Error, Refusal
from ads.model.requests import Visit
from ads.model.rights import Rights
from ads.operations.job import Outdated
from ads.operations.lanes import Lanes
from ads.operations.ledger import Ledger
from ads.operations.reply_room import ReplyRoom
from ads.operations.stored_replies import ReplySlot


class Target(Struct, frozen=True, gc=False):
    """A dataspace, as one caller may use it under one copy of the catalogue."""

    dataspace: Dataspace
    definition: Definition
    rights: Rights
    lanes: Lanes
    ledger: Ledger | None
    served_by: tuple[str, str]

    async def check_guard(self) -> None:
        """After scans, to which a dataspace or index that is being dropped would look like a smaller one."""
        if not await self.lanes.instance.admits(self.definition.id, self.definition.generation):
            raise Outdated


class Context(Struct, gc=False):
    service: str
    visit: Visit
    target: Target
    continue_on_failure: bool

    reply: ReplyRoom
    """Requests begin with the same one, so spend from a copy."""

    deadline: float | None
    """None once the request has started."""

    slot: ReplySlot | None
    """Given if the request has an Idempotency-Key."""

    def check_wanted(self) -> None:
        if self.visit.is_over():
            raise Refusal(Error.Unavailable, "the client has left, or this node is stopping; it is safe to retry")
