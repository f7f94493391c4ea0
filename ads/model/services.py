"""Defines a registered service."""

from ads.model.dataspaces import Stored
from ads.model.rights import R


class Service(Stored, frozen=True, kw_only=True):
    name: str
    signing_secret: str
    endpoint: str = ""
    schema_crud: int = R
    dataspace_crud: int = R
    priority: int = 0

    tokens: dict[str, bytes] = {}
    """Maps each token's id to the token's digest."""

    former_secrets: dict[str, int] = {}
    """Maps each signing secret that was rotated out, oldest first, to the time until which it still signs."""

    def secrets_at(self, time_ms: int) -> list[str]:
        return [self.signing_secret, *(secret for secret, until in self.former_secrets.items() if until > time_ms)]
