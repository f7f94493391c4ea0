"""Defines packages, deployments, and the plans that turn a package into deployments."""

from msgspec import Struct

from ads.model.commands import DataspaceSpec, ServiceSpec
from ads.model.dataspaces import Definition, Stored, Use
from ads.model.errors import Failure
from ads.model.views import DataspaceView, ServiceView, View

MANIFEST = "manifest.xml"


class Archive(Struct, frozen=True):
    name: str
    """The archive has this file name in the deploy folder."""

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
    """Describes one upload, which never changes. Its tools and archives are stored in a space of its own."""

    name: str

    number: int

    space: str
    chunks: int

    digest: str
    """The digest covers the manifests and archives, and does not depend on how they were zipped."""

    size: int
    uploaded_ms: int
    services: list[str]

    @property
    def label(self) -> str:
        return f"{self.name}@{self.number}"


class Loose(Stored, frozen=True, kw_only=True):
    """Records, under its name, a package's space that is still being filled or is to be dropped."""

    is_abandoned: bool = False


class Deployment(Stored, frozen=True, kw_only=True):
    """Records one service's deployment. What it granted on a dataspace is kept in that dataspace's definition."""

    service: str
    deployed_ms: int

    package: str | None = None
    """This is the package's `label`."""

    dataspaces: list[str] = []
    """The dataspaces are listed by their full names."""

    archives: list[Archive] = []

    displaced: dict[str, tuple[int, int]] = {}
    """Maps each right that the deployment set in the service's registration to its old and its new mask."""


class Step(Struct, frozen=True):
    """Describes what a rollout does to one dataspace. A step is idempotent."""

    spec: DataspaceSpec | None = None
    uses: dict[str, Use] = {}

    redeployed: list[str] = []
    """These services lose whatever their earlier deployments granted and `uses` does not."""

    undeployed: list[str] = []

    blank: Definition | None = None
    """A new dataspace starts from this definition. It is None if the dataspace exists."""

    removes: bool = False


class Rollout(Stored, frozen=True, kw_only=True):
    """Journals the one deploy or undeploy that is under way. It is empty when there is none."""

    id: str = ""
    services: list[str] = []

    steps: dict[str, Step] = {}
    """The steps that may still have to run are keyed by their dataspace's full name."""

    is_decided: bool = False


class Effect(Struct, frozen=True):
    kind: str
    subject: str
    text: str

    caution: bool = False
    """If true, the effect reaches beyond the service's own access to data, or loses something."""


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

    tools: list[Tool] = []
    action: str | None = None


Answer = View | PlanView | PackageView | Deployment
