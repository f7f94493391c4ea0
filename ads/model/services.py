"""A registered service."""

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
    """Digests by token id."""

    former_secrets: dict[str, int] = {}
    """Signing secrets that have been rotated out, oldest first, each with the time until which it still signs."""

    def secrets_at(self, time_ms: int) -> list[str]:
        """Those that sign a delivery."""
        return [self.signing_secret, *(secret for secret, until in self.former_secrets.items() if until > time_ms)]
