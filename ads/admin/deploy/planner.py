"""Works out what a deploy or an undeploy would do, and all that blocks it. It changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ads.admin import definitions, edits, existence
from ads.admin.dataspaces import check_not_awaited
from ads.admin.deploy import effects, needs, registrations, steps
from ads.admin.deploy.needs import Need
from ads.admin.deploy.plan import Plan
from ads.admin.listings import view_of
from ads.catalog.catalog import Catalog, Dataspace
from ads.catalog.records import Claim
from ads.model import limits
from ads.model.dataspaces import Definition, full_name
from ads.model.deployments import Effect, Step, Tool
from ads.model.errors import Error, Refusal
from ads.model.rights import ADMIN


class Planner:
    def __init__(self, catalog: Catalog, plan: Plan, tools: list[Tool], undeployed: list[str]) -> None:
        self._catalog = catalog
        self._plan = plan
        self._tools = tools
        self._deployed = [tool.manifest.service.name for tool in tools]
        self._undeployed = undeployed

    async def run(self, may_delete: Callable[[Definition], bool]) -> None:
        plan, deployments = self._plan, self._catalog.system.deployments
        asked = self._needs()
        earlier = [name for each in self._deployed if each in deployments for name in deployments[each].dataspaces]
        for name in dict.fromkeys([*asked, *earlier, *await self._left_by_undeployed()]):
            with plan.noting_refusal(name):
                await self._plan_dataspace(name, asked.get(name, []), may_delete)
        on_dataspaces, plan.effects = plan.effects, []
        registrations.add_to_plan(self._catalog.system, plan, self._tools, self._undeployed)
        plan.effects += on_dataspaces

    def _needs(self) -> dict[str, list[Need]]:
        asked = defaultdict(list)
        for tool in self._tools:
            for spec in tool.manifest.dataspaces:
                with self._plan.noting_refusal(full_name(spec.reference.name, spec.reference.owner)):
                    need = needs.need_of(tool.manifest.service.name, spec)
                    asked[full_name(spec.reference.name, need.spec.reference.owner)].append(need)
        if len(asked) > limits.DEPLOY_DATASPACES:
            raise Refusal(Error.LimitExceeded, f"one deploy names at most {limits.DEPLOY_DATASPACES} dataspaces")
        return asked

    async def _left_by_undeployed(self) -> list[str]:
        """Returns the dataspaces that the undeployed services may have rights on. Every instance must answer."""
        if not self._undeployed:
            return []
        catalog, names = self._catalog, []
        for instance_id, is_up in (await catalog.health()).items():
            with self._plan.noting_refusal(instance_id):
                if not is_up:
                    raise catalog.mirrors[instance_id].instance.unavailable()
                for claim in catalog.system.claims.values():
                    if claim.instance_id == instance_id and self._may_concern(claim):
                        names.append(full_name(claim.name, claim.owner))
        return sorted(names)

    def _may_concern(self, claim: Claim) -> bool:
        """Counts a claim without a definition too, because its dataspace may have moved just now."""
        found = self._catalog.home_of(claim).definitions.get(claim.dataspace_id)
        return not found or any(steps.concerns(found, service) for service in self._undeployed)

    async def _plan_dataspace(self, name: str, asked: list[Need], may_delete: Callable[[Definition], bool]) -> None:
        spec = needs.joined(asked) if asked else None
        uses = needs.uses_of(asked, spec, self._deployed) if spec else {}
        claim, found = await existence.look_up(self._catalog, name)
        if not found:
            if spec:
                await self._plan_creation(name, Step(spec, uses), claim, asked)
            return
        old = found.definition
        if old.delete_on_undeployment and old.owner in self._undeployed and may_delete(old):
            edits.check_not_cutting_over(old)
            self._plan.steps[name] = Step(removes=True)
            self._plan.relies_on.append(found)
            self._plan.effects.append(effects.on_removal(old))
            self._plan.dataspaces.append(view_of(found, ADMIN, "removed"))
            return
        redeployed = [each for each in self._deployed if each in old.uses or each in uses]
        undeployed = [each for each in self._undeployed if steps.concerns(old, each)]
        if spec or redeployed or undeployed:
            self._plan_change(found, Step(spec, uses, redeployed, undeployed), asked)

    async def _plan_creation(self, name: str, step: Step, stale: Claim | None, asked: list[Need]) -> None:
        assert step.spec
        catalog, plan, reference = self._catalog, self._plan, step.spec.reference
        if not stale:
            check_not_awaited(catalog, name)
        blank = definitions.blank_for(step.spec, reference.owner, catalog.keyring)
        home = catalog.home_named(step.spec.instance_id)
        await home.refresh(catalog.system.polled_at)  # This makes an instance that is down block the plan.
        plan.steps[name] = replace(step, spec=replace(step.spec, instance_id=home.instance.id), blank=blank)
        reservation = existence.claim_for(home, replace(blank, id=existence.RESERVED))
        plan.reservations.append(catalog.system.claims.edit(name, stale, reservation))
        if new := self._preview(name, step, lambda each: steps.created(each, blank)):
            plan.effects += [effects.on_creation(new, home.instance.id), *effects.on_definition(blank, new, asked)]
            plan.dataspaces.append(view_of(Dataspace(new, home), ADMIN, "created"))

    def _plan_change(self, found: Dataspace, step: Step, asked: list[Need]) -> None:
        plan, old, instance_id = self._plan, found.definition, found.home.instance.id
        plan.steps[old.full_name] = step
        if step.spec:
            plan.relies_on.append(found)
        users = definitions.users_of(old, self._catalog.system.deployments) - {*self._deployed, *self._undeployed}
        if users:
            with plan.noting_refusal(old.full_name):
                steps.changed(step, old, instance_id, users=users)
        if new := self._preview(old.full_name, step, lambda each: steps.changed(each, old, instance_id)):
            plan.effects += effects.on_definition(old, new, asked)
            is_same = replace(new, uses=old.uses, set_by_admin=old.set_by_admin) == old
            plan.dataspaces.append(view_of(Dataspace(new, found.home), ADMIN, "unchanged" if is_same else "updated"))
        if old.owner in self._undeployed:
            offer = "; it is marked delete-on-undeployment, so it can be deleted too" * old.delete_on_undeployment
            plan.effects.append(Effect("offer" if offer else "dataspace", old.full_name, f"keeps its data{offer}"))

    def _preview(self, name: str, step: Step, outcome: Callable[[Step], Definition]) -> Definition | None:
        """Tries ever smaller steps, since the rules stop at the first refusal and the plan should show all of them."""
        for each in _ever_less(step):
            with self._plan.noting_refusal(name):
                return outcome(each)
        return None


def _ever_less(step: Step) -> Iterator[Step]:
    yield step
    if spec := step.spec:
        anywhere = {key: replace(it, interest=replace(it.interest, table=None)) for key, it in spec.listeners.items()}
        yield replace(step, spec=replace(spec, drop_data=True))
        yield replace(step, spec=replace(spec, drop_data=True, listeners={}))
        yield replace(step, spec=replace(spec, schema=None, listeners=anywhere))
        yield replace(step, spec=replace(spec, schema=None, listeners={}))
