"""Carries out a plan, all or none. A crash may fall between any two steps.

    journal opened and new names reserved, definitions touched,
    journal *decided* and services and deployments stored, each dataspace's step taken, journal emptied

The marked step decides. Before it, anyone may call the rollout off. After it, anyone may finish
it, and no step can be refused, since ads/admin/schema_locks.py keeps other calls off its dataspaces.
"""

import asyncio
import logging
import secrets
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from ads.admin import edits, existence, schema_locks
from ads.admin.dataspaces import log_head_for
from ads.admin.deploy import steps
from ads.admin.deploy.plan import Plan
from ads.admin.procedures import Procedure
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.mirror import in_commits
from ads.catalog.records import ROLLOUT_KEY
from ads.model.deployments import Rollout, Step
from ads.model.errors import Error, Refusal
from ads.storage import layout
from ads.storage.writer import until_committed
from plugdb import Conflict

log = logging.getLogger(__name__)


async def await_turn(catalog: Catalog) -> Rollout:
    """Returns the empty journal, or raises Conflict once the rollout that was under way is over."""
    await catalog.system.refresh()
    if (rollout := catalog.system.rollout).is_decided:
        try:
            await RollingOut(catalog).roll_forward(rollout.id)
        except Refusal as refusal:
            message = f"the deployment of {', '.join(rollout.services)} must be finished first, but {refusal.message}"
            raise Refusal(Error.Unavailable, message) from None
    await schema_locks.check_free(catalog)
    return catalog.system.rollout


async def carry_out(catalog: Catalog, plan: Plan, what: str) -> None:
    """Raises Conflict if the plan is out of date. Unless it returns or says OutcomeUnknown, nothing has changed."""
    system = catalog.system
    opened = Rollout(id=secrets.token_hex(8), services=[each.service.name for each in plan.services], steps=plan.steps)
    async with RollingOut(catalog).running(opened.id, what):
        await _prepare(catalog, plan, opened)
        if system.rollout.id != opened.id:
            raise Conflict
        decided = system.rollouts.edit(ROLLOUT_KEY, system.rollout, replace(opened, is_decided=True))
        await system.commit(decided, *plan.records)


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


class RollingOut(Procedure):
    stalled_seconds = decided_seconds = 3

    def under_way(self) -> Mapping[str, int]:
        rollout = self.system.rollout
        return {rollout.id: rollout.stamp} if rollout.id and self.home is self.system.home else {}

    def is_decided(self, key: str) -> bool:
        return self.system.rollout.is_decided

    async def roll_back(self, key: str) -> None:
        system = self.system

        async def attempt() -> None:
            await system.refresh()
            if (stored := system.rollout).id == key and not stored.is_decided:
                claims = {name: claim for name in stored.steps if (claim := system.claims.get(name))}
                releases = (
                    system.claims.edit(name, claim, None)
                    for name, claim in claims.items()
                    if claim.dataspace_id == existence.RESERVED
                )
                await system.commit(system.rollouts.edit(ROLLOUT_KEY, stored, Rollout()), *releases)

        await until_committed(attempt)

    async def roll_forward(self, key: str) -> None:
        """Takes every step that it can and unlocks those dataspaces, before it raises an outage that hit another."""
        system, outages = self.system, {}

        async def take(name: str) -> None:
            try:
                await until_committed(partial(_take, self.catalog, key, name))
            except Refusal as refusal:
                outages[name] = refusal

        async def strike_off() -> None:
            await system.refresh()
            if (stored := system.rollout).id == key:
                left = {name: step for name, step in stored.steps.items() if name in outages}
                if not left or left != stored.steps:
                    await system.rollouts.replace(
                        ROLLOUT_KEY, stored, replace(stored, steps=left) if left else Rollout()
                    )

        await system.refresh()
        await asyncio.gather(*map(take, system.rollout.steps if system.rollout.id == key else ()))
        await until_committed(strike_off)
        for refusal in outages.values():
            raise refusal


async def _take(catalog: Catalog, rollout_id: str, name: str) -> None:
    claim, found = await existence.look_up(catalog, name)
    # This check follows the read, or a slow process could undo what an admin has done since the rollout ended.
    if (stored := catalog.system.rollout).id != rollout_id or not (step := stored.steps.get(name)):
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
    # The dataspace may have moved since the plan was made.
    step = replace(step, spec=step.spec and replace(step.spec, instance_id=None))
    try:
        new = steps.changed(step, old, found.home.instance.id, log_head)
    except Refusal as refusal:
        # Only a dataspace that was revived under the name can cause this, and no retry would fix it.
        log.error("dataspace %s is not the one that was planned for, and stays: %s", old.full_name, refusal.message)
        return
    if new != old:
        await found.home.definitions.replace(old.id, old, new)
