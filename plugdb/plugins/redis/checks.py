"""Checks that a server is fit for ADS: its version, its role, its durability and the user's permissions."""

from redis import exceptions
from redis.asyncio.connection import Connection

from plugdb import Misconfigured, Unavailable
from plugdb.plugins.redis import scripts
from plugdb.plugins.redis.server import RedisSettings, code_of, send

Info = dict[str, str]

RISK = "or accept lost writes with the setting durable = false"
DENIALS = ("NOPERM", "ERR")
"""Redis gives these codes for a command that the user may not run, and for one that was renamed."""


def is_denial(error: exceptions.ResponseError) -> bool:
    return code_of(error) in DENIALS


def pairs(reply: list[bytes]) -> dict[str, str]:
    texts = [each.decode() for each in reply]
    return dict(zip(texts[::2], texts[1::2], strict=True))


async def read_info(connection: Connection, section: str) -> Info:
    try:
        text = await send(connection, "INFO", section)
    except exceptions.ResponseError as error:
        if not is_denial(error):
            raise
        raise Misconfigured(
            "ADS needs INFO to tell a primary from a replica, and the category @dangerous holds it: "
            "grant the Redis user +info +config|get"
        ) from error
    return dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)


def check_kind(info: Info, settings: RedisSettings, name: str) -> None:
    if int(info["redis_version"].partition(".")[0]) < 7:
        raise Misconfigured(f"Redis {info['redis_version']} is too old; ADS needs 7.0 or later")
    mode = info.get("redis_mode") or info.get("server_mode")  # The second is Valkey's name for it.
    if mode == "cluster" and not settings.cluster:
        raise Misconfigured(f"{name} is part of a Redis Cluster; give the setting cluster the value true")
    if mode == "sentinel":
        raise Misconfigured(f"{name} is a Sentinel; list it in the setting sentinels, with its primary's name in url")


def check_primary(info: Info, name: str) -> None:
    if info["role"] != "master":
        raise Unavailable(
            f"Redis at {name} is a replica of {info['master_host']}:{info['master_port']}; "
            "the setting url must lead to the primary, and only sentinels or cluster lets ADS follow a failover"
        )


async def check_durable(connection: Connection) -> None:
    try:
        config = pairs(await send(connection, "CONFIG", "GET", "*append*", "maxmemory-policy"))
    except exceptions.ResponseError as error:
        if not is_denial(error):
            raise
        raise Misconfigured(
            f"cannot check that Redis is durable: allow CONFIG GET (in an ACL, +info +config|get), {RISK}"
        ) from error
    wanted = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}
    # The volatile policies evict only keys with a time to live, and ADS sets none.
    if config.get("maxmemory-policy", "").startswith("allkeys"):
        wanted["maxmemory-policy"] = "noeviction"
    if changes := [f"{name} {value}" for name, value in wanted.items() if config.get(name) != value]:
        raise Misconfigured(f"Redis could lose acknowledged writes: set {', '.join(changes)} in it, {RISK}")


async def check_permissions(connection: Connection, namespace: str) -> None:
    if forbidden := await send(connection, "EVAL", scripts.FORBIDDEN, 0, f"{namespace}:{{space}}:heads"):
        commands = " ".join(f"+{command.decode()}" for command in forbidden)
        raise Misconfigured(f"the Redis user lacks permissions: grant it ~{namespace}:* {commands}")
