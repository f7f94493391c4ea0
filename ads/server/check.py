"""Implements `ads check`, which finds what would stop a start without serving."""

import asyncio
import logging
import tempfile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ads.admin.deploy.folder import check_usable
from ads.admin.installation import ownership, store_checks
from ads.admin.startup import Startup
from ads.catalog.catalog import Catalog, new_token
from ads.model.config import Config, InstanceConfig
from ads.model.errors import Refusal, StartError
from ads.server import settings
from ads.storage.instance import Instance
from ads.storage.keyring import Keyring


class Finding(Struct):
    part: str
    problem: str | None = None


def check_config(file: Path, data_dir: Path) -> list[Finding]:
    config = settings.load_config(file)
    logging.getLogger("ads").addHandler(logging.NullHandler())

    async def check_all(scratch: Path) -> list[Finding]:
        folder = data_dir if data_dir.exists() else scratch / "data"
        found: dict[str, ownership.Found] = {}
        instances = (_check_instance(each, folder, found) for each in config.instances)
        findings = list(await asyncio.gather(*instances, _check_dataspaces(config, scratch)))
        _check_ownership(
            config.system_instance, found, dict(zip([it.id for it in config.instances], findings, strict=False))
        )
        return findings + ([_check_folder(data_dir / config.deploy_folder)] if config.deploy_folder else [])

    with tempfile.TemporaryDirectory() as scratch:
        return asyncio.run(check_all(Path(scratch)))


async def _check_instance(config: InstanceConfig, data_dir: Path, found: dict[str, ownership.Found]) -> Finding:
    finding = Finding(f"instance {config.id} ({config.plugin})")
    try:
        instance = Instance(config, data_dir)
        await instance.open()
        try:
            _, last_installation = store_checks.last_found(data_dir / store_checks.FOLDER, config.id)
            found[config.id] = await ownership.survey(instance, last_installation)
        finally:
            await instance.close()
    except (StartError, Refusal) as error:
        finding.problem = str(error.__cause__ or error) or "no answer in time"
    return finding


def _check_ownership(system_id: str, found: dict[str, ownership.Found], findings: dict[str, Finding]) -> None:
    if system_id not in found:
        return
    try:
        ownership.check_distinct({key: each.custody.store_id for key, each in found.items()})
        installation = ownership.as_system(system_id, found).installation
        for key in sorted(found.keys() - {system_id}):
            ownership.as_member(key, found[key], installation, system_id)
    except StartError as error:
        findings[error.instance_id if isinstance(error, ownership.Foreign) else system_id].problem = str(error)


def _check_folder(path: Path) -> Finding:
    finding = Finding("deploy folder")
    try:
        check_usable(path)
    except StartError as error:
        finding.problem = str(error)
    return finding


async def _check_dataspaces(config: Config, scratch: Path) -> Finding:
    """Checks the config's dataspaces by creating them in empty SQLite stand-ins for the instances."""
    finding = Finding(f"dataspaces ({len(config.dataspaces)})")
    stand_ins = [
        Instance(replace(each, plugin="sqlite", settings={"path": f"{n}.db"}), scratch)
        for n, each in enumerate(config.instances)
    ]
    try:
        catalog = Catalog(stand_ins, config.system_instance, Keyring(config.master_keys), config.limits, new_token())
        await (startup := Startup(catalog, config.dataspaces)).begin()
        await startup.stop()
    except StartError as error:
        finding.problem = str(error)
    for instance in stand_ins:
        await instance.close()
    return finding
