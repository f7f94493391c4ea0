"""The Redis plugin's settings."""

from typing import Annotated

from msgspec import Meta

from plugdb import Settings


class RedisSettings(Settings, frozen=True, kw_only=True):
    url: str
    cluster: bool = False

    sentinels: str = ""
    """The Sentinels' URLs, with spaces between. The host in `url` is then their name for the primary."""

    durable: bool = True

    replicas: Annotated[int, Meta(ge=0)] | None = None
    """How many replicas must have a write before it is acknowledged. None stands for as many as ADS has seen."""

    backlog_bytes: Annotated[int, Meta(gt=0)] = 64 * 2**20
