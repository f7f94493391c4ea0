"""Reads an ADS-admin call."""

from msgspec import Struct

from ads.model.commands import Command, PackageName, ServiceSpec
from ads.model.errors import Error, Refusal
from ads.model.limits import Limits
from ads.model.rights import METRICS, parse_mask
from ads.model.spellings import XML_SPACE
from ads.protocol.attributes import checked_name, data_type, flag, milliseconds, optional_int
from ads.protocol.definitions import DEFINING, LISTENING, NAMING, read_dataspace, read_listen_call
from ads.protocol.trees import Element, check_content, invalid, validate

SERVICE = frozenset(("category", "name"))
REGISTERING = SERVICE | {"endpoint", "schema-crud", "dataspace-crud", "priority"}
PACKAGE = frozenset(("name", "number"))
OF_ANY_CALL = ("function", "conversation-id")


class Takes(Struct, frozen=True):
    """The one kind of element that a function takes, and what may stand in it."""

    tag: str | None = None
    content: frozenset[str] = frozenset()

    as_filter: bool = False
    """Any number of them, rather than exactly one."""

    or_metrics: bool = False

    as_manifest: bool = False
    """With any number of dataspaces beside it; or in place of all that, one package."""

    options: tuple[str, ...] = ()
    """Attributes of the root."""


FUNCTIONS = {
    "create": Takes("dataspace", DEFINING),
    "remove": Takes("dataspace", NAMING),
    "authorize": Takes("dataspace", NAMING | {"authorizations"}),
    "move": Takes("dataspace", NAMING | {"instance-id"}),
    "move-system": Takes("database-instance", frozenset(("id",))),
    "resume": Takes("dataspace", NAMING, as_filter=True),
    "get-dataspace-schema": Takes("dataspace", NAMING),
    "get-dataspaces": Takes("space-type", frozenset(("name",)), as_filter=True),
    "get-dataspace-types": Takes(),
    "add-listener": Takes("ADS-listen", LISTENING),
    "remove-listener": Takes("ADS-listen", LISTENING),
    "get-listeners": Takes("dataspace", NAMING),
    "register-service": Takes("service", REGISTERING),
    "issue-token": Takes("service", SERVICE, or_metrics=True),
    "revoke-token": Takes("service", SERVICE | {"token-id", "all"}, or_metrics=True),
    "rotate-secret": Takes("service", SERVICE | {"overlap"}),
    "get-services": Takes("service", SERVICE, as_filter=True, or_metrics=True),
    "remove-service": Takes("service", SERVICE),
    "deploy": Takes("service", REGISTERING, as_manifest=True, options=("dry-run", "digest")),
    "undeploy": Takes("service", REGISTERING, as_manifest=True, options=("dry-run", "digest", "delete-data")),
    "get-deployments": Takes(),
    "get-packages": Takes("package", PACKAGE, as_filter=True),
    "remove-package": Takes("package", PACKAGE),
}


def read_command(root: Element, limits: Limits) -> Command:
    function = root.get("function")
    if function and function not in FUNCTIONS and root.tag == "ADS-admin":
        raise Refusal(Error.UnknownOperation, f"the functions are {', '.join(FUNCTIONS)}", root.sourceline)
    validate(root, "admin", "ADS-admin", limits)
    if not function:
        raise invalid(root, "ADS-admin needs a function")
    if "error" in root.attrib or "error-code" in root.attrib or root.xpath("text()[normalize-space()]"):
        raise invalid(root, "only a reply holds an error or text")
    _check_takes(root, function)
    if function == "authorize" and root.find("dataspace/authorizations") is None:
        raise invalid(root[0], "authorize needs authorizations")
    if function == "move" and "instance-id" not in root[0].attrib:
        raise invalid(root[0], "move needs the instance-id to move to")
    if function == "revoke-token" and ("token-id" in root[0].attrib) == flag(root[0].get("all")):
        raise invalid(root[0], 'revoke-token takes either token-id or all="true"')
    return Command(
        function,
        [read_dataspace(node) for node in root.iterchildren("dataspace")]
        + [read_listen_call(node, adding=function == "add-listener") for node in root.iterchildren("ADS-listen")],
        [read_service(node) for node in root.iterchildren("service", METRICS)],
        [data_type(node.attrib["name"]) for node in root.iterchildren("space-type")],
        [_read_package_name(node) for node in root.iterchildren("package")],
        flag(root.get("dry-run")),
        flag(root.get("delete-data")),
        root.get("digest"),
        [node.attrib["id"] for node in root.iterchildren("database-instance")],
    )


def _check_takes(root: Element, function: str) -> None:
    takes, children = FUNCTIONS[function], list(root)
    for name in root.attrib:
        if name not in (*OF_ANY_CALL, *takes.options) and not name.startswith("{"):
            raise invalid(root, f"{function} takes no {name}")
    if takes.as_manifest and root.find("package") is not None:
        takes, function = Takes("package", PACKAGE), f"{function} of a package"
    elif takes.as_manifest:
        children = [child for child in root if child.tag != "dataspace"]
        for node in root.iterchildren("dataspace"):
            check_content(node, DEFINING, function)
    for child in children:
        if child.tag != takes.tag and not (takes.or_metrics and child.tag == METRICS):
            raise invalid(child, f"{function} takes no {child.tag!s}")
        check_content(child, takes.content, function)
    if takes.tag and not takes.as_filter and len(children) != 1:
        raise invalid(root, f"{function} takes exactly one {takes.tag}")


def _read_package_name(node: Element) -> PackageName:
    return PackageName(checked_name(node, node.attrib["name"]), optional_int(node.get("number")))


def read_service(node: Element) -> ServiceSpec:
    endpoint, schema, dataspace = node.get("endpoint"), node.get("schema-crud"), node.get("dataspace-crud")
    return ServiceSpec(
        METRICS if node.tag == METRICS else f"{node.get('category')}.{node.get('name')}",
        endpoint and endpoint.strip(XML_SPACE),
        parse_mask(schema) if schema else None,
        parse_mask(dataspace) if dataspace else None,
        optional_int(node.get("priority")),
        node.get("token-id"),
        flag(node.get("all")),
        None if (overlap := node.get("overlap")) is None else milliseconds(overlap),
    )
