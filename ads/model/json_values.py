"""Handles JSON with exact numbers, and the stored form of a document."""

from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from ads.model.errors import Error, Refusal
from ads.model.limits import KIB, MIB, NUMBER_DIGITS
from ads.model.spellings import XML_SPACE

StoredDocument = str | list[Any]
"""A document is its text or, once leased, [text, attempts, end of the lease or 0], perhaps with the lease's id."""

SHORT_CHARACTERS = 4 * KIB
SHORT_DIGITS = 25
LONG_DIGITS = b"0" * SHORT_DIGITS
DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)

# Decoding takes at most this long for a value, for a digit of a long integer, and for any other character.
VALUE_SECONDS, DIGIT_SECONDS, TEXT_SECONDS = 4e-7, 3e-8, 3e-9

decode: Callable[[str], Any] = msgspec.json.Decoder(float_hook=Decimal).decode
decode_fields: Callable[[str | msgspec.Raw], dict[str, msgspec.Raw]] = msgspec.json.Decoder(
    dict[str, msgspec.Raw]
).decode
NULL = msgspec.Raw(b"null")
_encode = msgspec.json.Encoder(decimal_format="number").encode


def _bounded(text: str, digits: int = NUMBER_DIGITS) -> Decimal:
    """Rejects a huge number, because adding 1 to 1e999999999 exactly would take a gigabyte."""
    try:
        if len(text) <= digits and abs((number := Decimal(text)).adjusted()) <= digits:
            return number
    except InvalidOperation:
        pass
    raise ValueError


decode_new: Callable[[str], Any] = msgspec.json.Decoder(float_hook=_bounded).decode
"""Raises msgspec.ValidationError for a number that is too long, and DecodeError for what is not JSON."""
_decode_short = msgspec.json.Decoder(float_hook=lambda text: _bounded(text, SHORT_DIGITS)).decode


def decode_short_numbers(text: str) -> Any:
    """Returns None if the text may hold a number that is slow to compute with."""
    try:
        return None if _has_long_digits(text) else _decode_short(text)
    except msgspec.ValidationError:
        return None


def _has_long_digits(text: str) -> bool:
    return LONG_DIGITS in text.encode().translate(DIGITS_AS_ZEROS)


def count_values(text: str) -> int:
    """Returns an upper bound on the number of values in the text's arrays and objects."""
    return text.count(",") + text.count("[") + text.count("{")


def decoding_seconds(text: str) -> float:
    """Returns an upper bound. It is loose for a short text, where a closer look would cost more than it saves."""
    if len(text) <= SHORT_CHARACTERS or len(text) > MIB:
        return len(text) * VALUE_SECONDS / 2
    return count_values(text) * VALUE_SECONDS + len(text) * (DIGIT_SECONDS if _has_long_digits(text) else TEXT_SECONDS)


def checked_object(text: str, depth_limit: int, default: str = "") -> str:
    if not (text := text.strip(XML_SPACE) or default).startswith("{"):
        raise Refusal(Error.InvalidRequest, 'the text must be a JSON object, such as {"kind": "resize"}')
    try:
        value = decode_new(text)
        too_deep = text.count("{") + text.count("[") > depth_limit and _is_deeper(value, depth_limit)
    except RecursionError:
        too_deep = True
    except msgspec.ValidationError:
        raise Refusal(Error.LimitExceeded, f"a JSON number has at most {NUMBER_DIGITS:,} digits, written out") from None
    except msgspec.DecodeError as error:
        raise Refusal(Error.InvalidRequest, f"the text is not JSON: {error}") from None
    if too_deep:
        raise Refusal(Error.LimitExceeded, f"JSON nests at most {depth_limit} levels deep")
    return text


def _is_deeper(value: Any, levels: int) -> bool:
    level = [value]
    for _ in range(levels):
        children = (child for each in level for child in (each.values() if type(each) is dict else each))
        if not (level := [child for child in children if type(child) is dict or type(child) is list]):
            return False
    return True


class JsonText(str):
    def on_one_line(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.format(self.encode(), indent=-1))


def encode(value: object) -> str:
    """Escapes the two characters that JSON may hold as they are, but XML may not."""
    return _encode(value).decode().replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def parts_of(stored: StoredDocument) -> tuple[str, int, int]:
    return (stored, 0, 0) if isinstance(stored, str) else (stored[0], stored[1], stored[2])


def lease_id_of(stored: StoredDocument, now: int) -> str | None:
    """Returns the id of the lease that is in force at `now`. Only a lease that began with `take` has one."""
    return stored[3] if isinstance(stored, list) and len(stored) > 3 and stored[2] > now else None


def decode_document(stored: StoredDocument) -> Any:
    return decode(stored if isinstance(stored, str) else stored[0])


def merge_patch(text: str, patch: str) -> str:
    """Applies an RFC 7386 merge patch. Whatever the patch does not name keeps its spelling."""
    return encode(_merged(decode_fields(text), decode_fields(patch)))


def _merged(fields: dict[str, Any], patch: dict[str, msgspec.Raw]) -> dict[str, Any]:
    for name, new in patch.items():
        if new == NULL:
            fields.pop(name, None)
        elif is_object(new):
            old = fields.get(name)
            fields[name] = _merged(decode_fields(old) if old and is_object(old) else {}, decode_fields(new))
        else:
            fields[name] = new
    return fields


def is_object(raw: msgspec.Raw) -> bool:
    return memoryview(raw)[0] == ord("{")
