"""Reports a store that went back in time to the operator, and to the listeners that the store has forgotten."""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from ads.admin.installation.store_checks import Loss
from ads.automation.sender import Outbox
from ads.catalog import policy
from ads.catalog.catalog import Catalog
from ads.model.dataspaces import Definition
from ads.model.errors import Refusal
from ads.model.services import Service
from ads.observe.audit import Act, Audit
from ads.protocol.markup import timestamp
from ads.protocol.responses import GAP, render_event
from ads.storage import layout
from ads.storage.consumer import Consumer
from ads.storage.log import ChangeSet, Offset

log = logging.getLogger(__name__)

NAMES_TOLD = 100
GAP_ATTEMPTS = 12
"""The pauses between attempts double from half a second, so these take about half an hour."""


def report(loss: Loss, audit: Audit) -> None:
    gone = sorted(each.full_name for each in loss.known if each.state == "active" and each.id not in loss.left)
    log.error(
        "database instance %s has gone back in time, and acknowledged writes may be lost. Its dataspaces' versions "
        "are raised, their cursors have expired, and their listeners get a gap%s",
        loss.instance_id,
        f". These dataspaces are gone: {', '.join(gone[:NAMES_TOLD])}" * bool(gone),
        extra={"fields": {"backend": loss.instance_id}},
    )
    if loss.about:
        missing: list[dict[str, object]] = [{"dataspace": name, "gone": True} for name in gone[:NAMES_TOLD]]
        audit.record(Act(None, "rewind", "ok", [{"instance": loss.instance_id}, *loss.about, *missing]), None)


async def report_torn(loss: Loss, catalog: Catalog, audit: Audit) -> None:
    """Names the transactions of which a retained log has one part, while the instance has lost another."""
    if not loss.about:
        return
    lost = {each.id: each.full_name for each in loss.known} | {key: it.full_name for key, it in loss.left.items()}
    suspects: dict[tuple[str, str], tuple[str, ChangeSet]] = {}
    unread = []
    for home in catalog.mirrors.values():
        try:
            await catalog.catch_up(home, 0)
            for space, dataspace in catalog.active_on(home).items():
                async for page in Consumer(home.instance, space, Offset(0)).catch_up():
                    for each in page.change_sets:
                        for other in (lost.keys() - {space}).intersection(each.part.spaces) if each.part else ():
                            suspects[other, _id_of(each)] = dataspace.definition.full_name, replace(each, changes=[])
        except Refusal:
            unread.append(home.instance.id)
    instance = catalog.mirrors[loss.instance_id].instance
    for space in {space for space, _ in suspects}:
        with suppress(Refusal):
            await catalog.participants.of(instance, space).drain()
            await _clear_suspects(Consumer(instance, space, Offset(0)), space, suspects)
    torn: list[dict[str, object]] = [
        {
            "transaction": key,
            "service": it.service,
            "time": timestamp(it.time_ms),
            "kept-in": kept,
            "lost-in": lost[space],
        }
        for (space, key), (kept, it) in sorted(suspects.items(), key=lambda each: each[1][1].time_ms)
    ]
    if torn or unread:
        log.error(
            "%d transactions may be torn by the loss on database instance %s; the audit record names them: %s%s",
            len({each["transaction"] for each in torn}),
            loss.instance_id,
            ", ".join(str(each["transaction"]) for each in torn[:NAMES_TOLD]),
            f". Those with a part on {', '.join(unread)} could not be checked" * bool(unread),
            extra={"fields": {"backend": loss.instance_id}},
        )
    for start in range(0, len(torn), NAMES_TOLD):
        audit.record(
            Act(None, "rewind", "ok", [{"instance": loss.instance_id}, *torn[start : start + NAMES_TOLD]]), None
        )


async def _clear_suspects(
    consumer: Consumer, space: str, suspects: dict[tuple[str, str], tuple[str, ChangeSet]]
) -> None:
    """Drops the transactions that the log has, and those from before its trimmed beginning, which it has not lost."""
    is_trimmed = False
    async for page in consumer.catch_up():
        if is_trimmed and page.change_sets:
            for key in [
                key for key, (_, it) in suspects.items() if key[0] == space and it.time_ms < page.change_sets[0].time_ms
            ]:
                del suspects[key]
        is_trimmed = page.is_gap
        for each in page.change_sets:
            suspects.pop((space, _id_of(each)), None)


def _id_of(change_set: ChangeSet) -> str:
    return (change_set.origin and change_set.origin.transaction_id) or ""


async def send_last_gaps(loss: Loss, outbox: Outbox, services: dict[str, Service]) -> None:
    """Sends a gap to each listener that the store has forgotten, since no sender will ever post to it again."""
    gaps = (
        _send_gap(outbox, old, listener_id, services[name], subscription.id)
        for old in loss.known
        for listener_id, listener in old.listeners.items()
        for name, subscription in listener.services.items()
        if name in services and services[name].endpoint and policy.may_hear(old, name, listener.interest)
        if not subscription.is_paused and not _still_listens(loss.left.get(old.id), listener_id, name)
    )
    await asyncio.gather(*gaps)


def _still_listens(definition: Definition | None, listener_id: str, service: str) -> bool:
    listener = definition.listeners.get(listener_id) if definition else None
    return listener is not None and service in listener.services


async def _send_gap(outbox: Outbox, old: Definition, listener_id: str, service: Service, subscription_id: str) -> None:
    log.warning("dataspace %s has lost the listener %s of %s; add it again", old.full_name, listener_id, service.name)
    # The cursor sorts after every one that the listener has had, so that a receiver does not take it for a repeat.
    cursor = Offset(0, 0).as_cursor(layout.new_space(encrypted=False, after=old.log_id))
    body = render_event(old, cursor, GAP, listener_id)
    for attempt in range(GAP_ATTEMPTS):
        secrets = service.secrets_at(layout.now_ms())
        if not await outbox.post(service.endpoint, secrets, f"msg_lost_{subscription_id}", body):
            return
        await asyncio.sleep(2**attempt / 2)
