"""Defines a plan, which holds what the admin is shown and what a rollout needs to carry it out."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from ads.catalog.catalog import Dataspace
from ads.catalog.mirror import Edit
from ads.model.deployments import Blocker, Effect, Package, PlanView, Rollout, Step
from ads.model.errors import Refusal
from ads.model.views import DataspaceView, ServiceView


class Plan(msgspec.Struct):
    follows: Rollout
    """This is the empty rollout journal as it was when planning began."""

    package: Package | None = None
    services: list[ServiceView] = []
    dataspaces: list[DataspaceView] = []
    effects: list[Effect] = []
    blockers: list[Blocker] = []
    steps: dict[str, Step] = {}

    notes: list[Effect] = []
    """These effects apply to this node alone, so they are not part of the digest."""

    relies_on: list[Dataspace] = []
    """These dataspaces must stay as they are until their steps are taken."""

    reservations: list[Edit] = []
    records: list[Edit] = []

    @contextmanager
    def noting_refusal(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            if (blocker := Blocker(subject, refusal.failure)) not in self.blockers:
                self.blockers.append(blocker)

    @property
    def digest(self) -> str:
        """The digest stays the same for as long as the same request would have the same effects."""
        asked = {name: (step.spec, step.removes) for name, step in self.steps.items()}
        origins = sorted(each.definition.origin for each in self.relies_on)
        services = [each.service.name for each in self.services]
        content = self.package and self.package.digest, services, asked, origins, self.effects
        return hashlib.sha256(msgspec.msgpack.encode(content, order="deterministic")).hexdigest()[:32]

    def view(self, *, is_dry_run: bool) -> PlanView:
        services = [ServiceView(each.service, action=each.action) if is_dry_run else each for each in self.services]
        # These definitions are previews, and get their revisions only when they are stored.
        dataspaces = [replace(each, revision=None) for each in self.dataspaces]
        effects = self.effects + self.notes
        return PlanView(self.digest, is_dry_run, self.package, services, dataspaces, effects, self.blockers)
