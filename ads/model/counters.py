"""Adds to the number in an entry, a column or a document's field, exactly."""

from decimal import Context, Decimal

import msgspec

from ads.model.errors import Error, Failure
from ads.model.json_values import decode_fields, encode, is_object
from ads.model.limits import COUNTER_DIGITS
from ads.model.spellings import IS_VALID

EXACT = Context(prec=2 * COUNTER_DIGITS + 1)
"""This precision holds the sum of the longest integer and the longest fraction."""


class Counter(msgspec.Struct, frozen=True, gc=False):
    by: Decimal
    minimum: Decimal | None
    maximum: Decimal | None


def counted(current: str | bytes, counter: Counter, number_type: str, what: str) -> str | Failure:
    """Returns the sum. `number_type` is "integer" or "decimal", and `what` names the number in a failure."""
    if not isinstance(current, str) or len(current) > COUNTER_DIGITS or not IS_VALID[number_type](current):
        wanted = "an integer" if number_type == "integer" else "a number"
        return _violation(f"{what} is not {wanted} of up to {COUNTER_DIGITS} digits")
    total = EXACT.add(Decimal(current), counter.by)
    text = f"{total or total.copy_abs():f}"  # Decimal has a negative zero.
    if number_type == "integer" and "." in text:
        return _violation(f"{what} is an integer, so by cannot be {counter.by:f}")
    if counter.minimum is not None and total < counter.minimum:
        return _violation(f"{what} would be below min, {counter.minimum:f}")
    if counter.maximum is not None and total > counter.maximum:
        return _violation(f"{what} would be above max, {counter.maximum:f}")
    if len(text) > COUNTER_DIGITS:
        return _violation(f"{what} would pass {COUNTER_DIGITS} digits")
    return text


def count_field(text: str, field: str, counter: Counter) -> tuple[str, str] | Failure:
    """Returns the new document and the sum. The document's other values keep their spelling."""
    names, objects = field.split("."), [decode_fields(text)]
    for name in names[:-1]:
        if not is_object(inner := objects[-1].get(name, msgspec.Raw(b"{}"))):
            break
        objects.append(decode_fields(inner))
    is_blocked = len(objects) < len(names)
    if (is_blocked or names[-1] not in objects[-1]) and field in objects[0]:
        # A query falls back on a top-level name that contains the dots, so a counter must mean the same field.
        names, objects = [field], objects[:1]
    elif is_blocked:
        return _violation(f"field {'.'.join(names[: len(objects)])} is not an object")

    current = bytes(objects[-1].get(names[-1], b"0")).decode()
    if current[0] in "-0123456789":
        current = f"{Decimal(current):f}"  # JSON may spell a number with an exponent.
    if isinstance(total := counted(current, counter, "decimal", f"field {field}"), Failure):
        return total
    value: object = msgspec.Raw(total)
    for name, fields in zip(reversed(names), reversed(objects), strict=True):
        value = fields | {name: value}
    return encode(value), total


def _violation(message: str) -> Failure:
    return Failure(Error.SchemaViolation, message)
