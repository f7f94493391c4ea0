"""Builds manifests and zips, and calls the deployment functions."""

import io
import zipfile
from urllib.parse import urlencode

from tests.support.embedded import checked
from tests.support.wire import ROOT, grant, grants, service_tag, tag

EXAMPLE = ROOT / "docs" / "example-package"
FOLDER = tag("setting", name="deploy-folder", value="webapps")


def space(name, *content, data_type="key-value", **values):
    return tag("dataspace", *content, name=name, data_type=data_type, **values)


def table_space(name, schema, *content, **values):
    return space(name, schema, *content, data_type="column", **values)


def may(service, data="R", **levels):
    return grants(grant(service, data, **levels))


def manifest(service, *content, archives=(), **values):
    return tag("ADS-package", service_tag(service, **values), *content, *(tag("archive", path=it) for it in archives))


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    """From a dict, or from pairs where a name repeats or is a ZipInfo."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            archive.writestr(name, content)
    return buffer.getvalue()


def package(name, number=None):
    return tag("package", name=name, number=number)


def upload(admin, name, files):
    return admin.post(f"package?{urlencode({'name': name})}", files if isinstance(files, bytes) else zipped(files))


def call(admin, function, *content, **options):
    return admin.post("admin", tag("ADS-admin", *content, function=function, **options))


def deploy(admin, service, *content, **options):
    return call(admin, "deploy", service_tag(service), *content, **options)


def undeploy(admin, service, *content, **options):
    return call(admin, "undeploy", service_tag(service), *content, **options)


def actions(reply):
    return {each.get("name"): each.get("action") for each in reply.ok().root.iterchildren("dataspace")}


def cautions(reply):
    return [each.text for each in reply.ok().root.iter("effect") if each.get("caution")]


def rights_in(reply):
    return {
        f"{each.get('service-category')}.{each.get('service-name')}": each.get("data-crud")
        for each in reply.ok().root.iter("authorization")
    }


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


async def pieces(*each):
    for piece in each:
        yield piece


async def upload_to(ads, name, files):
    """To an embedded node."""
    caller = await ads.node.identify("admin")
    return checked(await ads.node.admin_calls.upload(caller, [("name", name)], pieces(zipped(files))), "admin")


async def call_on(ads, function, *content, **options):
    body = tag("ADS-admin", *content, function=function, **options)
    return checked(await ads.node.admin_calls.admin("admin", body.encode()), "admin")
