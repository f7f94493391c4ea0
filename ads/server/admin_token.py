"""The admin's token: from the environment, or from a file that the first start makes."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from ads.catalog.catalog import new_token
from ads.model.errors import StartError

VARIABLE = "ADS_ADMIN_TOKEN"
FILE_NAME = "admin.token"


def from_environment() -> str | None:
    return _checked(os.environ[VARIABLE], f"${VARIABLE}") if VARIABLE in os.environ else None


def from_file(data_dir: Path) -> str:
    path = data_dir / FILE_NAME
    if not path.exists():
        # Linked in once it is whole, so that neither a crash nor a racing start sees half a token.
        with tempfile.NamedTemporaryFile("w", dir=data_dir) as draft, suppress(FileExistsError):
            draft.write(new_token() + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return _checked(path.read_text("utf-8-sig", errors="replace"), str(path))


def _checked(text: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise StartError(f"{source} must hold one token of printable ASCII, with no spaces")
    return token
