"""How far each of a dataspace's subscriptions has come. One record in the dataspace holds them all."""

import msgspec

from ads.commit import layout
from ads.commit.instance import Instance
from ads.model.dataspaces import Definition
from ads.resolve.catalog import Dataspace
from plugdb import Commit, Conflict, Record, pack


class Progress(msgspec.Struct):
    place: str
    """All before it has been delivered, was of no interest, or is told of by a gap."""

    owes_gap: bool = False
    last_success_ms: int = 0
    last_error: str | None = None
    last_error_ms: int = 0


def for_subscriptions(definition: Definition, known: dict[str, Progress]) -> dict[str, Progress]:
    return {
        subscription.id: known.get(subscription.id) or Progress(subscription.since, subscription.begins_with_gap)
        for listener in definition.listeners.values()
        for subscription in listener.services.values()
    }


async def load(dataspace: Dataspace) -> dict[str, Progress]:
    (record,) = await dataspace.home.instance.read(dataspace.definition.id, [layout.DELIVERIES], values=True)
    stored = msgspec.msgpack.decode(record.value, type=dict[str, Progress]) if record else {}
    return for_subscriptions(dataspace.definition, stored)


def to_record(progress: dict[str, Progress]) -> Record:
    return Record(1, 0, pack(progress))


async def save(instance: Instance, space: str, progress: dict[str, Progress]) -> None:
    """A save that is lost, late or repeated only makes deliveries repeat."""
    record = to_record(progress)
    while (guard := await instance.stamps(space, layout.GUARD))[layout.GUARD]:
        try:
            return await instance.commit(space, Commit(guard, {layout.DELIVERIES: record}))
        except Conflict:
            continue
    return None
