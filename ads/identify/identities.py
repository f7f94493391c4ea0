"""Tells whose a token is."""

from ads.identify.tokens import digest
from ads.model.errors import Error, Refusal
from ads.model.rights import ADMIN, CRUD, Caller, Rights
from ads.resolve.catalog import Catalog


class Identities:
    def __init__(self, catalog: Catalog, admin_token: str) -> None:
        self._lease = catalog.lease
        self._services = catalog.system.services
        self._admin_digest = digest(admin_token)
        self._callers: dict[bytes, Caller] = {}
        self._seen: dict[str, Caller] = {}
        self._indexed_at = -1

    async def identify(self, token: str) -> Caller:
        if not self._lease.is_held():
            await self._lease.renew()
        if self._indexed_at != self._services.changes:
            self._index()
        if caller := self._seen.get(token):
            return caller
        if caller := self._callers.get(digest(token)):
            self._seen[token] = caller
            return caller
        raise Refusal(Error.Unauthenticated, "the token is unknown or has been revoked")

    async def identify_observer(self, token: str) -> Caller:
        """For the metrics, which are needed most while the system instance is down. Only the admin is known then."""
        return ADMIN if digest(token) == self._admin_digest else await self.identify(token)

    def _index(self) -> None:
        self._callers = {
            token_digest: Caller(
                service.name, Rights(CRUD, service.schema_crud, service.dataspace_crud), priority=service.priority
            )
            for service in self._services.values()
            for token_digest in service.tokens.values()
        }
        self._callers[self._admin_digest] = ADMIN
        self._seen = {}
        self._indexed_at = self._services.changes
