"""Packages, deployments, and the plans that lead from one to the other."""

from msgspec import Struct

from ads.model.commands import DataspaceSpec, ServiceSpec
from ads.model.dataspaces import Definition, Stored, Use
from ads.model.errors import Failure
from ads.model.views import DataspaceView, ServiceView, View

MANIFEST = "manifest.xml"


class Archive(Struct, frozen=True):
    name: str
    """In the deploy folder."""

    size: int
    sha256: str


class Manifest(Struct, frozen=True):
    service: ServiceSpec
    dataspaces: list[DataspaceSpec]
    archive_paths: list[str] = []
    text: str = ""


class Tool(Struct, frozen=True):
    manifest: Manifest
    archives: list[Archive] = []


class Package(Stored, frozen=True, kw_only=True):
    """One upload, which never changes. Its tools and archives are in a space of its own."""

    name: str

    number: int
    """Counts the uploads under this name."""

    space: str
    chunks: int

    digest: str
    """Of its manifests and archives, however they were zipped."""

    size: int
    uploaded_ms: int
    services: list[str]

    @property
    def label(self) -> str:
        return f"{self.name}@{self.number}"


class Loose(Stored, frozen=True, kw_only=True):
    """By its name, a package's space that is still being filled, or is to be dropped."""

    is_abandoned: bool = False


class Deployment(Stored, frozen=True, kw_only=True):
    """By its service. What it gave on each dataspace is kept in that dataspace's definition."""

    service: str
    deployed_ms: int

    package: str | None = None
    """Its label."""

    dataspaces: list[str] = []
    """Full names."""

    archives: list[Archive] = []

    displaced: dict[str, tuple[int, int]] = {}
    """The rights in the registration that it set: what each was before, and what it gave."""


class Step(Struct, frozen=True):
    """What a rollout does to one dataspace. Taking it twice is the same as taking it once."""

    spec: DataspaceSpec | None = None
    uses: dict[str, Use] = {}

    redeployed: list[str] = []
    """These lose what their earlier deployments gave and `uses` does not."""

    undeployed: list[str] = []

    blank: Definition | None = None
    """Given if the dataspace is new."""

    removes: bool = False


class Rollout(Stored, frozen=True, kw_only=True):
    """The journal of the one deploy or undeploy that is under way. Between two, it is empty."""

    id: str = ""
    services: list[str] = []

    steps: dict[str, Step] = {}
    """By full name, those that may be left to take."""

    is_decided: bool = False


class Effect(Struct, frozen=True):
    """One line of a plan."""

    kind: str
    subject: str
    text: str

    caution: bool = False
    """It reaches beyond the service's own access to data, or loses something."""


class Blocker(Struct, frozen=True):
    subject: str
    failure: Failure


class PlanView(Struct, frozen=True):
    digest: str
    is_dry_run: bool
    package: Package | None
    services: list[ServiceView]
    dataspaces: list[DataspaceView]
    effects: list[Effect]
    blockers: list[Blocker]


class PackageView(Struct, frozen=True):
    package: Package

    deployed: list[str]
    """The services that are deployed from it."""

    tools: list[Tool] = []
    action: str | None = None


Answer = View | PlanView | PackageView | Deployment
