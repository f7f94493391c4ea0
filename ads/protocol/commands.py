"""Reads an ADS-admin call."""

from collections.abc import Mapping

from msgspec.structs import replace

from ads.model.commands import (
    DEFINING,
    IF_REVISION,
    ONLY_NEW,
    PACKAGE,
    Command,
    PackageName,
    Precondition,
    ServiceSpec,
    Signature,
)
from ads.model.errors import Error, Refusal
from ads.model.limits import Limits
from ads.model.rights import METRICS, parse_mask
from ads.model.spellings import XML_SPACE
from ads.protocol.attributes import checked_name, data_type, flag, milliseconds, optional_int
from ads.protocol.definitions import read_dataspace, read_listen_call
from ads.protocol.schemas import Element
from ads.protocol.trees import check_content, invalid, validate

OF_ANY_CALL = ("function", "conversation-id")


def read_command(root: Element, limits: Limits, signatures: Mapping[str, Signature]) -> Command:
    function = root.get("function")
    if function and function not in signatures and root.tag == "ADS-admin":
        raise Refusal(Error.UnknownOperation, f"the functions are {', '.join(signatures)}", root.sourceline)
    validate(root, "admin", "ADS-admin", limits)
    if not function:
        raise invalid(root, "ADS-admin needs a function")
    if "error" in root.attrib or "error-code" in root.attrib or root.xpath("text()[normalize-space()]"):
        raise invalid(root, "only a reply holds an error or text")
    _check_signature(root, function, signatures[function])
    precondition = Precondition(optional_int(root.get(IF_REVISION)), flag(root.get(ONLY_NEW)))
    if precondition.only_new and precondition.revision is not None and root.find("ADS-listen") is None:
        raise invalid(root, "what is new has no revision yet, so give either only-new or if-revision")
    dataspaces = [
        *map(read_dataspace, root.iterchildren("dataspace")),
        *map(read_listen_call, root.iterchildren("ADS-listen")),
    ]
    return Command(
        function,
        [replace(spec, precondition=precondition) for spec in dataspaces],
        [replace(read_service(node), precondition=precondition) for node in root.iterchildren("service", METRICS)],
        [data_type(node.attrib["name"]) for node in root.iterchildren("space-type")],
        [_read_package_name(node) for node in root.iterchildren("package")],
        flag(root.get("dry-run")),
        flag(root.get("delete-data")),
        root.get("digest"),
        [node.attrib["id"] for node in root.iterchildren("database-instance")],
        float(root.attrib["wait"]) if "wait" in root.attrib else None,
    )


def _check_signature(root: Element, function: str, takes: Signature) -> None:
    children = list(root)
    for name in root.attrib:
        if name not in (*OF_ANY_CALL, *takes.options) and not name.startswith("{"):
            raise invalid(root, f"{function} takes no {name}")
    if takes.as_manifest and root.find("package") is not None:
        takes, function = Signature("package", PACKAGE), f"{function} of a package"
    elif takes.as_manifest:
        children = [child for child in root if child.tag != "dataspace"]
        for node in root.iterchildren("dataspace"):
            check_content(node, DEFINING, function)
    for child in children:
        if child.tag != takes.tag and not (takes.or_metrics and child.tag == METRICS):
            raise invalid(child, f"{function} takes no {child.tag!s}")
        check_content(child, takes.content, function)
        if takes.needs and takes.needs not in child.attrib and child.find(takes.needs) is None:
            raise invalid(child, f"{function} needs {takes.needs}")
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
        node.get("label") or None,
    )
