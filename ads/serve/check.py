"""`ads check`: finds what would stop a start, without serving."""

import asyncio
import logging
import tempfile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ads.admin.deploy.folder import check_usable
from ads.admin.startup import Startup
from ads.commit.instance import Instance
from ads.commit.keyring import Keyring
from ads.model.config import Config, InstanceConfig
from ads.model.errors import Refusal, StartError
from ads.parse.config import load_config
from ads.resolve.catalog import Catalog
from ads.serve import master_keys


class Finding(Struct):
    part: str
    problem: str | None = None


def check_config(file: Path, data_dir: Path) -> list[Finding]:
    config = replace(load_config(file), master_keys=master_keys.from_environment())
    logging.getLogger("ads").addHandler(logging.NullHandler())

    async def check_all(scratch: Path) -> list[Finding]:
        folder = data_dir if data_dir.exists() else scratch / "data"
        instances = (_check_instance(each, folder) for each in config.instances)
        findings = list(await asyncio.gather(*instances, _check_dataspaces(config, scratch)))
        return findings + ([_check_folder(data_dir / config.deploy_folder)] if config.deploy_folder else [])

    with tempfile.TemporaryDirectory() as scratch:
        return asyncio.run(check_all(Path(scratch)))


async def _check_instance(config: InstanceConfig, data_dir: Path) -> Finding:
    finding = Finding(f"instance {config.id} ({config.plugin})")
    try:
        instance = Instance(config, data_dir)
        await instance.open()
        await instance.close()
    except (StartError, Refusal) as error:
        finding.problem = str(error.__cause__ or error) or "no answer in time"
    return finding


def _check_folder(path: Path) -> Finding:
    finding = Finding("deploy folder")
    try:
        check_usable(path)
    except StartError as error:
        finding.problem = str(error)
    return finding


async def _check_dataspaces(config: Config, scratch: Path) -> Finding:
    """By making them in empty stand-ins for the instances."""
    finding = Finding(f"dataspaces ({len(config.dataspaces)})")
    stand_ins = [
        Instance(replace(each, plugin="sqlite", settings={"path": f"{n}.db"}), scratch)
        for n, each in enumerate(config.instances)
    ]
    try:
        await Startup(
            Catalog(stand_ins, config.system_instance, Keyring(config.master_keys)), config.dataspaces
        ).begin()
    except StartError as error:
        finding.problem = str(error)
    for instance in stand_ins:
        await instance.close()
    return finding
