"""Reads the config file and manifests, and validates them with xmlschema."""

from collections.abc import Mapping

import msgspec
from lxml import etree

from ads.model.commands import DEFINING
from ads.model.config import DEFAULT_CONFIG, Config, InstanceConfig
from ads.model.deployments import Manifest
from ads.model.limits import Limits
from ads.protocol.commands import read_service
from ads.protocol.definitions import read_dataspace
from ads.protocol.parameters import BOOLEANS
from ads.protocol.schemas import ATTRIBUTES, Element, first_fault, shorten
from ads.protocol.trees import check_content, check_depth, check_root, invalid, parse
from plugdb import Settings

DEPLOY_FOLDER = "deploy-folder"
ADOPT = "adopt"
SETTINGS = (*Limits.__struct_encode_fields__, DEPLOY_FOLDER)


def _validated(content: bytes, schema_name: str, root_name: str) -> Element:
    check_root(root := parse(content, Limits()), root_name)
    check_depth(root, Limits())
    for element in root.iter():
        if len(element.attrib) > ATTRIBUTES:
            raise invalid(element, shorten(f"{element.tag!s} has too many attributes"))
    if fault := first_fault(root, schema_name):
        raise invalid(*fault)
    return root


def read_config(content: bytes, environment: Mapping[str, str]) -> Config:
    root = _validated(content, "config", "ADS-config")
    instances: dict[str, InstanceConfig] = {}
    for node in root.iterchildren("database-instance"):
        key = node.attrib["id"]
        if key in instances:
            raise invalid(node, f"two database instances have the id {key}")
        settings = _read_settings(node, environment)
        adopt = settings.pop(ADOPT, "false").strip()
        adopts = BOOLEANS.get(adopt.lower(), adopt)
        new = InstanceConfig(key, node.attrib["plugin"], node.get("name", key), settings, adopts or False)
        if twins := [each.id for each in instances.values() if _store_of(each) == _store_of(new)]:
            raise invalid(node, f"instances {twins[0]} and {key} are the same store; give one another namespace")
        instances[key] = new
    instances = instances or {instance.id: instance for instance in DEFAULT_CONFIG.instances}

    for node in root.iterchildren("dataspace"):
        check_content(node, DEFINING, "the config file")
        _check_instance(node, "instance-id", instances)
    _check_instance(root, "system-instance", instances)
    settings = _read_settings(root, environment)
    if (folder := settings.pop(DEPLOY_FOLDER, None)) is not None and not folder.strip():
        raise invalid(root, f"{DEPLOY_FOLDER} needs a path; for none, leave the setting out")
    return Config(
        list(instances.values()),
        root.get("system-instance", next(iter(instances))),
        [read_dataspace(node) for node in root.iterchildren("dataspace")],
        _read_limits(root, settings),
        folder,
    )


def _store_of(instance: InstanceConfig) -> tuple[str, dict[str, str]]:
    tuning = dict.fromkeys(("timeout", "backlog-bytes", "total-log-bytes"), "")
    return instance.plugin, {"namespace": Settings().namespace, **instance.settings, **tuning}


def _check_instance(node: Element, attribute: str, instances: dict[str, InstanceConfig]) -> None:
    if (key := node.get(attribute)) and key not in instances:
        raise invalid(node, f"{attribute} is {key}, but the database instances are {', '.join(instances)}")


def _read_limits(root: Element, settings: dict[str, str]) -> Limits:
    try:
        return msgspec.convert(settings, Limits, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(root, f"wrong setting ({error}); ADS takes {', '.join(SETTINGS)}") from None


def _read_settings(parent: Element, environment: Mapping[str, str]) -> dict[str, str]:
    settings = {}
    for node in parent.iterchildren("setting"):
        name, value, variable = node.attrib["name"], node.get("value"), node.get("env")
        if name in settings:
            raise invalid(node, f"the setting {name} is given twice")
        if (value is None) == (variable is None):
            raise invalid(node, f"the setting {name} takes either value or env")
        if variable is not None and not (value := environment.get(variable)):
            raise invalid(node, f"the setting {name} comes from ${variable}, which is not set")
        settings[name] = value or ""
    return settings


def read_manifest(content: bytes) -> Manifest:
    root = _validated(content, "package", "ADS-package")
    services = root.findall("service")
    if len(services) != 1:
        raise invalid(root, "a manifest names exactly one service")
    for node in root.iterchildren("dataspace"):
        check_content(node, DEFINING, "a manifest")
    return Manifest(
        read_service(services[0]),
        [read_dataspace(node) for node in root.iterchildren("dataspace")],
        [node.attrib["path"] for node in root.iterchildren("archive")],
        etree.tostring(root, encoding="unicode"),
    )
