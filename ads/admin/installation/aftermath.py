"""Reports a store that went back in time to the operator, and to the listeners that the store has forgotten."""

import asyncio
import logging

from ads.admin.installation.store_checks import Loss
from ads.automation.sender import Outbox
from ads.catalog import policy
from ads.model.dataspaces import Definition
from ads.model.services import Service
from ads.observe.audit import Act, Audit
from ads.protocol.responses import GAP, render_event
from ads.storage import layout
from ads.storage.log import Offset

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
