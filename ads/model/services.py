"""Defines a registered service."""

from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from ads.model.dataspaces import Revised
from ads.model.rights import CRUD, Caller, R, Rights


class TokenNote(Struct, frozen=True):
    issued_ms: int
    label: str | None = None


class Service(Revised, frozen=True, kw_only=True):
    name: str
    signing_secret: str
    endpoint: str = ""
    schema_crud: int = R
    dataspace_crud: int = R
    priority: int = 0

    tokens: dict[str, bytes] = {}
    """Maps each token's id to the token's digest."""

    token_notes: dict[str, TokenNote] = {}
    """These are keyed by token id. A token from store format 1 has none."""

    former_secrets: dict[str, int] = {}
    """Maps each signing secret that was rotated out, oldest first, to the time until which it still signs."""

    def settable_parts(self) -> object:
        return replace(self, stamp=0, revision=0)

    def keeping_tokens(self, token_ids: Container[str]) -> "Service":
        tokens = {key: digest for key, digest in self.tokens.items() if key in token_ids}
        notes = {key: note for key, note in self.token_notes.items() if key in tokens}
        return replace(self, tokens=tokens, token_notes=notes)

    def as_caller(self) -> Caller:
        return Caller(self.name, Rights(CRUD, self.schema_crud, self.dataspace_crud), priority=self.priority)

    def secrets_at(self, time_ms: int) -> list[str]:
        return [self.signing_secret, *(secret for secret, until in self.former_secrets.items() if until > time_ms)]
