"""Makes tokens, and the digests that are kept in their place."""

import hashlib
import secrets


def new_token() -> str:
    return "ads_" + secrets.token_urlsafe(32)


def digest(token: str) -> bytes:
    """A token is 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()
