"""What a backend stores under a key, and the standard way to turn its value into bytes."""

from collections.abc import Callable
from typing import Any

import msgspec


class Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A backend gives all three fields back as they came, and acts on the stamp alone."""

    stamp: int
    """From 1 to 2**63 - 1. A commit's checks compare it."""

    expires: int = 0
    """From 0 to 2**63 - 1. The backend itself never expires anything."""

    value: Any = None
    """Anything that `pack` takes. A dict is a row: it maps column names to text or bytes."""


pack: Callable[[Any], bytes] = msgspec.msgpack.Encoder().encode
unpack: Callable[[bytes], Any] = msgspec.msgpack.Decoder().decode
