"""Reads $ADS_MASTER_KEY."""

import base64
import os

from ads.model.errors import StartError
from ads.storage.keyring import KEY_BYTES, VARIABLE


def from_environment() -> list[bytes]:
    texts = [text.strip() for text in os.environ.get(VARIABLE, "").split(",")]
    return [_decoded(text, number) for number, text in enumerate(texts, 1) if text]


def _decoded(text: str, number: int) -> bytes:
    try:
        key = base64.b64decode(text.rstrip("=") + "=", altchars="-_", validate=True)
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise StartError(
            f"key {number} in ${VARIABLE} is not {KEY_BYTES} bytes in base64; make one with: openssl rand -base64 32"
        )
    return key
