"""Reads what the operator gives a start: the config file, the master keys and the admin's token."""

import base64
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ads.catalog.catalog import new_token
from ads.model.config import DEFAULT_CONFIG, Config
from ads.model.errors import Refusal, StartError
from ads.protocol.files import read_config
from ads.storage.keyring import KEY_BYTES
from ads.storage.keyring import VARIABLE as KEY_VARIABLE

TOKEN_VARIABLE = "ADS_ADMIN_TOKEN"
TOKEN_FILE = "admin.token"


def load_config(path: Path | None) -> Config:
    try:
        config = read_config(path.read_bytes(), os.environ) if path else DEFAULT_CONFIG
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror}") from None
    except Refusal as refusal:
        raise StartError(f"{path}: {refusal.message}") from None
    texts = [text.strip() for text in os.environ.get(KEY_VARIABLE, "").split(",")]
    return replace(config, master_keys=[_master_key(text, number) for number, text in enumerate(texts, 1) if text])


def _master_key(text: str, number: int) -> bytes:
    try:
        key = base64.b64decode(text.rstrip("=") + "=", altchars="-_", validate=True)
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise StartError(
            f"key {number} in ${KEY_VARIABLE} is not {KEY_BYTES} bytes in base64; "
            "make one with: openssl rand -base64 32"
        )
    return key


def token_from_environment() -> str | None:
    return _checked_token(os.environ[TOKEN_VARIABLE], f"${TOKEN_VARIABLE}") if TOKEN_VARIABLE in os.environ else None


def token_from_file(data_dir: Path) -> str:
    path = data_dir / TOKEN_FILE
    if not path.exists():
        # The file is linked in once it is whole, so that neither a crash nor a racing start sees half a token.
        with tempfile.NamedTemporaryFile("w", dir=data_dir) as draft, suppress(FileExistsError):
            draft.write(new_token() + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return _checked_token(path.read_text("utf-8-sig", errors="replace"), str(path))


def _checked_token(text: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise StartError(f"{source} must hold one token of printable ASCII, with no spaces")
    return token
