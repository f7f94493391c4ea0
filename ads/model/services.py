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
