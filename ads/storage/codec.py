"""Encodes values as keys whose bytes sort as the values do.

Null comes first, then booleans, numbers, text and bytes. Numbers are exact, and equal ones such as 1 and 1.0 have
the same key. No key is the beginning of another, so keys can be joined into one that sorts like a tuple.
"""

import hashlib
import re
from decimal import Decimal

Value = bool | int | Decimal | str | bytes | None
TYPES = (type(None), bool, int, Decimal, str, bytes)

NULL, BOOLEAN, NUMBER, TEXT, BYTES = (bytes([tag]) for tag in range(1, 6))
NEGATIVE, ZERO, POSITIVE = (NUMBER + bytes([sign]) for sign in range(3))
EXPONENT_BIAS = 2**31
INVERTED = bytes(reversed(range(256)))

EXACT_BYTES = 256
"""A backend's keys are short, so `abridged` keeps only this much of a longer key."""
DIGEST_BYTES = 16

_KEY = re.compile(
    rb"\x01|\x02.|\x03(?:\x00....[^\xff]*+\xff|\x01|\x02....[^\0]*+\0)|[\x04\x05][^\0]*+(?:\0\xff[^\0]*+)*+\0\0",
    re.DOTALL,
)


def encode(value: Value) -> bytes:
    if isinstance(value, str):
        return text_prefix(value) + b"\0\0"
    if isinstance(value, bytes):
        return BYTES + value.replace(b"\0", b"\0\xff") + b"\0\0"
    if value is None or isinstance(value, bool):
        return NULL if value is None else BOOLEAN + bytes([value])
    if not value:
        return ZERO
    # As in scientific notation, the exponent decides the order, and the digits break a tie.
    mantissa, _, exponent = f"{Decimal(value).copy_abs():e}".partition("e")
    size = (int(exponent) + EXPONENT_BIAS).to_bytes(4) + mantissa.replace(".", "").rstrip("0").encode() + b"\0"
    return POSITIVE + size if value > 0 else NEGATIVE + size.translate(INVERTED)


def text_prefix(text: str) -> bytes:
    """Returns the bytes that begin the key of every text that begins with this one."""
    return TEXT + text.encode().replace(b"\0", b"\0\xff")


def decode(joined: bytes) -> list[Value]:
    """Reads keys that `encode` made and that were joined. Numbers come back as Decimal."""
    return list(map(_decode_one, _KEY.findall(joined)))


def _decode_one(key: bytes) -> Value:
    if key.startswith((TEXT, BYTES)):
        content = key[1:-2].replace(b"\0\xff", b"\0")
        return content.decode() if key.startswith(TEXT) else content
    if not key.startswith((NEGATIVE, POSITIVE)):
        return None if key == NULL else Decimal(0) if key == ZERO else bool(key[1])
    sign, size = ("", key[2:]) if key.startswith(POSITIVE) else ("-", key[2:].translate(INVERTED))
    return Decimal(f"{sign}0.{size[4:-1].decode()}e{int.from_bytes(size[:4]) - EXPONENT_BIAS + 1}")


def abridged(key: bytes) -> bytes:
    """Replaces a long key's end by a digest. Keys stay distinct, and in order unless their kept parts are equal."""
    if len(key) <= EXACT_BYTES:
        return key
    return key[:EXACT_BYTES] + hashlib.blake2b(key, digest_size=DIGEST_BYTES).digest()


def end_of(joined: bytes, start: int) -> int:
    """Finds the end of the key that begins at `start`, which must have been through `abridged`."""
    whole = _KEY.match(joined, start, start + EXACT_BYTES)
    return whole.end() if whole else start + EXACT_BYTES + DIGEST_BYTES
