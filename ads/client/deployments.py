"""Define the values that package and deployment calls return, and convert them to and from XML."""

from datetime import datetime

from lxml.etree import _Element as Element
from msgspec import Struct

from ads.client import errors
from ads.client.definitions import Dataspace, Service, read_dataspace, read_service
from ads.protocol.markup import element


class Archive(Struct):
    name: str
    size: int
    sha256: str


class Tool(Struct):
    """Only `admin.package` fills in the fields after `service` and `deployed`."""

    service: str
    deployed: bool

    dataspaces: dict[str, str | None]
    """This maps each dataspace that the tool uses to the schema version that it asks for."""

    archives: list[Archive]
    manifest: str | None


class Package(Struct):
    label: str
    """A label is NAME@NUMBER, where the number counts the uploads under that name."""

    name: str
    digest: str
    size: int
    uploaded: datetime
    tools: list[Tool]

    action: str | None
    """After an upload, this is "created", or "unchanged" if the name's newest upload has the same content."""


class Deployment(Struct):
    service: str
    package: str | None
    since: datetime
    dataspaces: list[str]
    archives: list[Archive]


class Effect(Struct):
    kind: str
    subject: str
    text: str
    caution: bool


class Blocker(Struct):
    subject: str
    error: str
    message: str


class Plan(Struct):
    """A plan lists what a deploy or an undeploy did, or would do."""

    dry_run: bool
    digest: str
    package: str | None
    effects: list[Effect]
    blockers: list[Blocker]
    services: list[Service]
    dataspaces: list[Dataspace]


def write_package(label: str) -> str:
    name, at, number = label.partition("@")
    if at and not number.isdecimal():
        raise errors.InvalidRequest(f"a package is written NAME or NAME@NUMBER, not {label!r}")
    return element("package", {"name": name, "number": number or None})


def _label(node: Element) -> str:
    return f"{node.get('name')}@{node.get('number')}"


def _archives(node: Element) -> list[Archive]:
    return [Archive(it.attrib["name"], int(it.attrib["bytes"]), it.attrib["sha256"]) for it in node.iter("archive")]


def _uses(node: Element) -> dict[str, str | None]:
    return {each.attrib["dataspace"]: each.get("version") for each in node.iter("uses")}


def read_package(node: Element) -> Package:
    return Package(
        _label(node),
        node.attrib["name"],
        node.attrib["digest"],
        int(node.attrib["bytes"]),
        datetime.fromisoformat(node.attrib["uploaded"]),
        [
            Tool(it.attrib["service"], it.get("deployed") == "true", _uses(it), _archives(it), it.findtext("manifest"))
            for it in node
        ],
        node.get("action"),
    )


def read_deployment(node: Element) -> Deployment:
    since = datetime.fromisoformat(node.attrib["since"])
    return Deployment(node.attrib["service"], node.get("package"), since, list(_uses(node)), _archives(node))


def read_plan(root: Element) -> Plan:
    return Plan(
        "dry-run" in root.attrib,
        root.attrib["digest"],
        next(map(_label, root.iterchildren("package")), None),
        [
            Effect(it.attrib["kind"], it.attrib["subject"], it.text or "", "caution" in it.attrib)
            for it in root.iterchildren("effect")
        ],
        [Blocker(it.attrib["subject"], it.attrib["reason"], it.text or "") for it in root.iterchildren("blocker")],
        [read_service(each) for each in root.iterchildren("service")],
        [read_dataspace(each) for each in root.iterchildren("dataspace")],
    )


def read_restored(node: Element) -> Dataspace | Service | Package | Deployment:
    if node.tag == "package":
        return read_package(node)
    if node.tag == "deployment":
        return read_deployment(node)
    return read_dataspace(node) if node.tag == "dataspace" else read_service(node)
