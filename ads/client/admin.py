"""These are the admin calls. A service may make those about dataspaces and listeners, within its rights."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from lxml.etree import _Element as Element

from ads.client import backups, errors
from ads.client import definitions as xml
from ads.client.backups import OnProgress
from ads.client.definitions import Backend, Dataspace, Holdings, Listener, Rights, Service
from ads.client.deployments import (
    Deployment,
    Package,
    Plan,
    read_deployment,
    read_package,
    read_plan,
    read_restored,
    write_package,
)
from ads.client.modes import Handle, Mode, dual
from ads.client.session import Retry, Session, read_all, with_query
from ads.client.values import write_json
from ads.protocol.markup import element

LONG_WORK_SECONDS = 3600
"""The wait is long because a call that removes a dataspace or drops a table returns only once the data is gone."""


class Admin(Handle[Mode]):
    """`owner` and `private` choose among dataspaces of one name. Token calls accept "metrics" as a service.

    With `if_revision`, a change raises NewerVersion unless its dataspace or service is at that revision. With
    `only_new`, it raises AlreadyExists instead of changing what is there.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._blocks = session.transport.blocks

    async def _call(self, function: str, content: str = "", wait: float = 0, **options: object) -> Element:
        retry = Retry.IDEMPOTENT if function.startswith("get-") or options.get("dry_run") else Retry.NEVER
        given = {name.replace("_", "-"): value for name, value in options.items() if value is not False}
        body = element("ADS-admin", {"function": function, **given}, content)
        return await self._session.call("/v1/admin", body, retry, wait)

    async def _dataspace_call(self, function: str, content: str, wait: float = 0, **options: object) -> Dataspace:
        return xml.read_dataspace((await self._call(function, content, wait, **options))[0])

    @dual
    async def create(
        self,
        name: str,
        data_type: str | None = None,
        *,
        tables: xml.Tables | None = None,
        indexes: Iterable[str] = (),
        json_schema: Mapping[str, Any] | str | None = None,
        version: str | None = None,
        rights: Mapping[str, Rights | str] | None = None,
        listeners: Iterable[Listener] = (),
        private: bool | None = None,
        owner: str | None = None,
        instance_id: str | None = None,
        default_ttl: float | None = None,
        encrypted: bool | None = None,
        max_bytes: int | None = None,
        max_requests_per_second: int | None = None,
        previous_values: bool | None = None,
        drop_data: bool = False,
        if_revision: int | None = None,
        only_new: bool = False,
    ) -> Dataspace:
        """Create a dataspace, or update the given settings of an existing one. A schema must be given whole.

        A string in `rights` holds data rights. A new dataspace's type follows from its schema, or else is key-value.
        """
        schema_text = (
            json_schema if json_schema is None or isinstance(json_schema, str) else write_json(dict(json_schema))
        )
        fields = [indexes] if isinstance(indexes, str) else list(indexes)
        for_documents = bool(fields) or schema_text is not None
        data_type = data_type or ("column" if tables is not None else "document" if for_documents else None)
        content = xml.write_rights(rights) if rights else ""
        if tables is not None or for_documents or version:
            content += xml.write_schema(tables or {}, fields, schema_text, version or "1.0")
        content += element("listeners", {}, "".join(xml.write_listener(each, {}) for each in listeners))
        values = {
            "name": name,
            "private": private,
            "owner": owner,
            "instance-id": instance_id,
            "default-ttl": default_ttl,
            "encrypted": encrypted,
            "max-bytes": max_bytes,
            "max-requests-per-second": max_requests_per_second,
            "previous-values": previous_values,
            "drop-data": drop_data or None,
        }

        async def create_as(kind: str | None) -> Dataspace:
            wanted = element("dataspace", values | {"data-type": kind}, content)
            wait = drop_data * LONG_WORK_SECONDS
            return await self._dataspace_call("create", wanted, wait, if_revision=if_revision, only_new=only_new)

        try:
            made = await create_as(data_type or "key-value")
        except errors.TypeMismatch:
            if data_type:
                raise
            made = await create_as(None)
        # ADS silently ignores an older minor version, and 1.0 was only this method's default, so tell the caller.
        if (
            not version
            and made.version not in (None, "1.0")
            and not xml.includes_schema(made, tables or {}, fields, schema_text)
        ):
            message = f"the schema stays at version {made.version}; to change it, give all of it under a newer version"
            raise errors.SchemaVersionConflict(message)
        return made

    @dual
    async def remove(
        self, name: str, *, owner: str | None = None, private: bool | None = None, if_revision: int | None = None
    ) -> None:
        await self._call("remove", _dataspace(name, owner, private), LONG_WORK_SECONDS, if_revision=if_revision)

    @dual
    async def set_quotas(
        self,
        name: str,
        *,
        max_bytes: int | None = None,
        max_requests_per_second: int | None = None,
        owner: str | None = None,
        private: bool | None = None,
        if_revision: int | None = None,
    ) -> Dataspace:
        """Set the quotas that are given. A quota of 0 means no limit."""
        quotas = {"max-bytes": max_bytes, "max-requests-per-second": max_requests_per_second}
        while True:
            # The revision ties `create` to the dataspace that was read, even if another has taken its name since.
            found = await self._dataspace_call("get-dataspace-schema", _dataspace(name, owner, private))
            wanted = element("dataspace", {"name": name, "owner": found.owner, **quotas})
            revision = found.revision if if_revision is None else if_revision
            try:
                return await self._dataspace_call("create", wanted, if_revision=revision)
            except errors.NewerVersion:
                if if_revision is not None:
                    raise

    @dual
    async def move(
        self,
        name: str,
        instance_id: str,
        *,
        owner: str | None = None,
        private: bool | None = None,
        if_revision: int | None = None,
    ) -> Dataspace:
        """Start moving a dataspace to another instance. The move is done when `dataspace` shows no `moving_to`."""
        values = {"name": name, "owner": owner, "private": private, "instance-id": instance_id}
        return await self._dataspace_call("move", element("dataspace", values), if_revision=if_revision)

    @dual
    async def move_system(self, instance_id: str) -> bool:
        """Move the services, tokens, claims and packages to an instance. Return False if they were already there."""
        reply = await self._call("move-system", element("database-instance", {"id": instance_id}), LONG_WORK_SECONDS)
        return reply[0].get("action") == "updated"

    @dual
    async def resume(self, name: str | None = None, *, owner: str | None = None) -> list[Dataspace]:
        """Start the listeners that a restore left paused, in one dataspace or all, and return their dataspaces."""
        reply = await self._call("resume", _dataspace(name, owner, None) if name else "", LONG_WORK_SECONDS)
        return [xml.read_dataspace(each) for each in reply]

    @dual
    async def backup(
        self, file: BinaryIO, name: str | None = None, *, owner: str | None = None, on_progress: OnProgress = None
    ) -> int:
        """Back up one dataspace or the installation, and return the size. Raise if the backup is incomplete."""
        path = with_query("/v1/backup", {"dataspace": name, "owner": owner})
        return await backups.download(self._session, path, file, on_progress)

    @dual
    async def restore(
        self,
        file: BinaryIO,
        name: str | None = None,
        *,
        owner: str | None = None,
        new_name: str | None = None,
        instance_id: str | None = None,
        replace: bool = False,
        on_progress: OnProgress = None,
    ) -> list[Dataspace | Service | Package | Deployment]:
        """Restore the whole file or the named dataspace. Return the dataspaces and whatever else was added."""
        values = {"dataspace": name, "owner": owner, "as": new_name, "instance-id": instance_id, "replace": replace}
        chunks = backups.read_chunks(file, on_progress)
        reply = await self._session.upload(with_query("/v1/restore", values), chunks, LONG_WORK_SECONDS)
        return [read_restored(each) for each in reply]

    @dual
    async def upload_package(
        self, path: str | PathLike[str], name: str | None = None, *, on_progress: OnProgress = None
    ) -> Package:
        """Upload a zip or a folder. By default, the package is named after it."""
        from ads.client import package_files  # zipfile is slow to import.

        source = package_files.source_of(Path(path))
        route = with_query("/v1/package", {"name": package_files.name_of(source) if name is None else name})
        with package_files.zipped(source) as file:
            reply = await self._session.upload(route, backups.read_chunks(file, on_progress), LONG_WORK_SECONDS)
        return read_package(reply[0])

    @dual
    async def packages(self) -> list[Package]:
        return [read_package(each) for each in await self._call("get-packages")]

    @dual
    async def package(self, label: str) -> Package:
        """Return the upload NAME@NUMBER, or the newest upload of NAME."""
        return read_package((await self._call("get-packages", write_package(label)))[0])

    @dual
    async def remove_package(self, label: str) -> list[Package]:
        """Remove the upload NAME@NUMBER, or every upload of NAME."""
        return [read_package(each) for each in await self._call("remove-package", write_package(label))]

    @dual
    async def deploy(self, label: str, *, dry_run: bool = False, digest: str | None = None) -> Plan:
        """Deploy a package. Given the digest of a dry run, apply exactly that plan or nothing."""
        content = write_package(label)
        return read_plan(await self._call("deploy", content, LONG_WORK_SECONDS, dry_run=dry_run, digest=digest))

    @dual
    async def undeploy(
        self,
        label: str | None = None,
        *,
        service: str | None = None,
        delete_data: bool = False,
        dry_run: bool = False,
        digest: str | None = None,
    ) -> Plan:
        """Undeploy a package's services, or one service."""
        content = (write_package(label) if label else "") + (xml.write_service(service) if service else "")
        options = {"delete_data": delete_data, "dry_run": dry_run, "digest": digest}
        return read_plan(await self._call("undeploy", content, LONG_WORK_SECONDS, **options))

    @dual
    async def deployments(self) -> list[Deployment]:
        return [read_deployment(each) for each in await self._call("get-deployments")]

    @dual
    async def authorize(
        self, name: str, rights: Mapping[str, Rights | str], *, if_revision: int | None = None
    ) -> Dataspace:
        """Replace the rights of the listed services. An empty string revokes them all."""
        content = _dataspace(name, None, False, xml.write_rights(rights))
        return await self._dataspace_call("authorize", content, if_revision=if_revision)

    @dual
    async def rights(self, service: str | None = None) -> Holdings:
        """Return the caller's rights on every dataspace. The admin may name a service instead."""
        return xml.read_holdings((await self._call("get-rights", xml.write_service(service) if service else ""))[0])

    @dual
    async def dataspaces(self) -> list[Dataspace]:
        """List the dataspaces, without their schemas."""
        found = map(xml.read_dataspace, (await self._call("get-dataspaces")).iter("dataspace"))
        return sorted(found, key=lambda each: (each.name, each.owner or ""))

    @dual
    async def dataspace(self, name: str, *, owner: str | None = None, private: bool | None = None) -> Dataspace:
        return await self._dataspace_call("get-dataspace-schema", _dataspace(name, owner, private))

    @dual
    async def backends(self) -> list[Backend]:
        return [each for plugin in (await self._call("get-dataspace-types"))[0] for each in xml.read_backends(plugin)]

    @dual
    async def register(
        self,
        service: str,
        *,
        endpoint: str | None = None,
        schema_rights: str | None = None,
        dataspace_rights: str | None = None,
        priority: int | None = None,
        if_revision: int | None = None,
        only_new: bool = False,
    ) -> Service:
        """Register a service, or update the given settings. Only the first call returns the token and secret."""
        schema, dataspace = ("0000" if rights == "" else rights for rights in (schema_rights, dataspace_rights))
        values = {"endpoint": endpoint, "schema_crud": schema, "dataspace_crud": dataspace, "priority": priority}
        content = xml.write_service(service, **values)
        return await self._service_call("register-service", content, if_revision, only_new)

    async def _service_call(
        self, function: str, content: str, if_revision: int | None, only_new: bool = False
    ) -> Service:
        return xml.read_service((await self._call(function, content, if_revision=if_revision, only_new=only_new))[0])

    @dual
    async def issue_token(self, service: str, *, label: str | None = None, if_revision: int | None = None) -> Service:
        return await self._service_call("issue-token", xml.write_service(service, label=label), if_revision)

    @dual
    async def revoke_token(
        self, service: str, token_id: str | None = None, *, everything: bool = False, if_revision: int | None = None
    ) -> Service:
        content = xml.write_service(service, token_id=token_id, all=everything or None)
        return await self._service_call("revoke-token", content, if_revision)

    @dual
    async def rotate_secret(
        self, service: str, *, overlap: float | None = None, if_revision: int | None = None
    ) -> Service:
        """Replace the signing secret. The old one also signs events for `overlap` seconds, by default a day."""
        return await self._service_call("rotate-secret", xml.write_service(service, overlap=overlap), if_revision)

    @dual
    async def services(self, *names: str) -> list[Service]:
        """Return the named services, or all of them."""
        reply = await self._call("get-services", "".join(map(xml.write_service, names)))
        return [xml.read_service(each) for each in reply]

    @dual
    async def remove_service(self, service: str, *, if_revision: int | None = None) -> None:
        await self._call("remove-service", xml.write_service(service), if_revision=if_revision)

    @dual
    async def add_listener(
        self,
        name: str,
        listener: Listener,
        *,
        owner: str | None = None,
        private: bool | None = None,
        if_revision: int | None = None,
        only_new: bool = False,
    ) -> Listener:
        """Add or replace a listener. `if_revision` is about the dataspace, and `only_new` about the listener's id."""
        content = xml.write_listener(listener, {"dataspace": name, "owner": owner, "private": private})
        reply = await self._call("add-listener", content, if_revision=if_revision, only_new=only_new)
        return xml.read_listener(reply[0])

    @dual
    async def remove_listener(
        self,
        name: str,
        listener_id: str,
        *,
        owner: str | None = None,
        private: bool | None = None,
        if_revision: int | None = None,
    ) -> None:
        values = {"dataspace": name, "owner": owner, "private": private, "listener-id": listener_id}
        await self._call("remove-listener", element("ADS-listen", values), if_revision=if_revision)

    @dual
    async def listeners(self, name: str, *, owner: str | None = None, private: bool | None = None) -> list[Listener]:
        """List a dataspace's listeners, with the status of their deliveries."""
        return [xml.read_listener(each) for each in await self._call("get-listeners", _dataspace(name, owner, private))]

    @dual
    async def metrics(self) -> str:
        return (await read_all(await self._session.download("/metrics", self._session.timeout))).decode()


def _dataspace(name: str, owner: str | None, private: bool | None, content: str = "") -> str:
    return element("dataspace", {"name": name, "owner": owner, "private": private}, content)
