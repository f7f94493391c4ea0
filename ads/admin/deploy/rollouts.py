"""Carries out a plan, all or none. A crash may fall between any two steps.

    journal opened and new names reserved, definitions touched,
    journal *decided* and services and deployments stored, each dataspace's step taken, journal emptied

The marked step is the one that counts. Before it, anyone may call the rollout off. After it, anyone may finish
it, and no step can be refused, since ads/admin/holds.py keeps other calls off its dataspaces.
"""

import asyncio
import logging
import secrets
from functools import partial

from msgspec.structs import replace

from ads.admin import edits, existence, holds
from ads.admin.dataspaces import log_head_for
from ads.admin.deploy import steps
from ads.admin.deploy.plan import Plan
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import in_commits
from ads.catalog.records import ROLLOUT_KEY
from ads.model.deployments import Rollout, Step
from ads.model.errors import Error, Refusal
from ads.runtime.tasks import best_effort
from ads.storage import layout
from ads.storage.writer import until_committed
from plugdb import Conflict

log = logging.getLogger(__name__)

CALL_OFF_SECONDS = 2


async def await_turn(catalog: Catalog) -> Rollout:
    """Gives the empty journal, or raises Conflict once the rollout that was under way is over."""
    await catalog.system.refresh()
    if (rollout := catalog.system.rollout).is_decided:
        try:
            await finish(catalog, rollout)
        except Refusal as refusal:
            message = f"the deployment of {', '.join(rollout.services)} must be finished first, but {refusal.message}"
            raise Refusal(Error.Unavailable, message) from None
    await holds.check_free(catalog)
    return catalog.system.rollout


async def decide(catalog: Catalog, plan: Plan) -> Rollout:
    """Raises Conflict if the plan is out of date. Unless it returns or says OutcomeUnknown, nothing has changed."""
    system = catalog.system
    opened = Rollout(id=secrets.token_hex(8), services=[each.service.name for each in plan.services], steps=plan.steps)
    decided = replace(opened, is_decided=True)
    try:
        await _prepare(catalog, plan, opened)
        await system.commit(system.rollouts.edit(ROLLOUT_KEY, _still(catalog, opened), decided), *plan.records)
    except BaseException:
        async with best_effort(CALL_OFF_SECONDS):
            await call_off(catalog, opened)
        raise
    return decided


async def _prepare(catalog: Catalog, plan: Plan, opened: Rollout) -> None:
    system = catalog.system
    try:
        await system.commit(system.rollouts.edit(ROLLOUT_KEY, plan.follows, opened), *plan.reservations)
        for home in catalog.mirrors.values():
            held = [each.definition for each in plan.relies_on if each.home is home]
            for touches in in_commits([home.definitions.edit(each.id, each, each)] for each in held):
                await home.commit(*touches)
        await system.refresh()
    except Refusal as refusal:
        raise Refusal(Error.Unavailable, f"nothing was changed: {refusal.message}") from refusal
    # A restore makes its record before it looks for a rollout, so one of the two sees the other.
    if any(not handover.moves for handover in system.handovers.values()):
        raise Refusal(Error.Unavailable, "a restore is under way; it is safe to retry")


def _still(catalog: Catalog, rollout: Rollout) -> Rollout:
    if catalog.system.rollout.id != rollout.id:
        raise Conflict
    return catalog.system.rollout


async def call_off(catalog: Catalog, rollout: Rollout) -> None:
    """Unless it is too late. Its owner, if alive, then plans again."""
    system = catalog.system

    async def attempt() -> None:
        await system.refresh()
        if (stored := system.rollout).id == rollout.id and not stored.is_decided:
            claims = {name: claim for name in stored.steps if (claim := system.claims.get(name))}
            releases = (
                system.claims.edit(name, claim, None)
                for name, claim in claims.items()
                if claim.dataspace_id == existence.RESERVED
            )
            await system.commit(system.rollouts.edit(ROLLOUT_KEY, stored, Rollout()), *releases)

    await until_committed(attempt)


async def finish(catalog: Catalog, rollout: Rollout) -> None:
    """An outage is raised once the steps that it does not hinder are taken, and their dataspaces are free again."""
    system, outages = catalog.system, {}

    async def take(name: str) -> None:
        try:
            await until_committed(partial(_take, catalog, rollout, name))
        except Refusal as refusal:
            outages[name] = refusal

    async def strike_off() -> None:
        await system.refresh()
        if (stored := system.rollout).id == rollout.id:
            left = {name: step for name, step in stored.steps.items() if name in outages}
            if not left or left != stored.steps:
                await system.rollouts.replace(ROLLOUT_KEY, stored, replace(stored, steps=left) if left else Rollout())

    await asyncio.gather(*map(take, rollout.steps))
    await until_committed(strike_off)
    for refusal in outages.values():
        raise refusal


async def _take(catalog: Catalog, rollout: Rollout, name: str) -> None:
    claim, found = await existence.look_up(catalog, name)
    # Checked after reading, or one who lags behind could undo what an admin has done since the rollout ended.
    if (stored := catalog.system.rollout).id != rollout.id or not (step := stored.steps.get(name)):
        return
    if found and step.removes:
        edits.check_not_cutting_over(found.definition)
        await existence.remove(catalog, found.home, found.definition)
    elif found:
        await _change(found, step)
    elif step.blank and step.spec:
        blank = replace(step.blank, id=layout.new_space(encrypted=bool(step.blank.wrapped_key)))
        home = catalog.home_named(step.spec.instance_id)
        await existence.bring_about(catalog, home, steps.created(step, blank), claim)


async def _change(found: Dataspace, step: Step) -> None:
    old, log_head = found.definition, await log_head_for(found, step.spec)
    # It may have moved since the plan was made.
    step = replace(step, spec=step.spec and replace(step.spec, instance_id=None))
    try:
        new = steps.changed(step, old, found.home.instance.id, log_head)
    except Refusal as refusal:
        # Only a dataspace that was revived under the name can bring this about, and no retry would mend it.
        log.error("dataspace %s is not the one that was planned for, and stays: %s", old.full_name, refusal.message)
        return
    if new != old:
        await found.home.definitions.replace(old.id, old, new)
