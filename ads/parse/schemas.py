"""The XSDs, each made to stand alone so that a client needs to fetch only one file."""

import threading
from functools import cache
from importlib.resources import files

from lxml import etree

PUBLISHED = ("request", "response", "admin", "event", "config", "package")
INCLUDE = "{http://www.w3.org/2001/XMLSchema}include"


def _load(file_name: str) -> etree._Element:
    return etree.fromstring(files("ads_xsd").joinpath(file_name).read_bytes())


@cache
def schema_text(name: str) -> bytes:
    """A published schema names all the files that it needs, so includes within those are passed over."""
    schema = _load(f"{name}.xsd")
    for include in schema.findall(INCLUDE):
        schema.remove(include)
        schema.extend(part for part in _load(include.attrib["schemaLocation"]) if part.tag != INCLUDE)
    return etree.tostring(schema.getroottree(), xml_declaration=True, encoding="UTF-8")


class _Compiled(threading.local):
    """A compiled schema has one error log, so each thread needs its own."""

    def __init__(self) -> None:
        self.by_name: dict[str, etree.XMLSchema] = {}


_compiled = _Compiled()


def compiled_schema(name: str) -> etree.XMLSchema:
    if not (schema := _compiled.by_name.get(name)):
        schema = _compiled.by_name[name] = etree.XMLSchema(etree.fromstring(schema_text(name)))
    return schema
