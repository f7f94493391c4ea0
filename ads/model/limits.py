"""Every limit that a client can meet."""

from typing import Annotated

from msgspec import Meta, Struct

KIB = 2**10
MIB = 2**20

KEY_BYTES = 1024
NAME_CHARACTERS = 128
AUTO_KEY_SUFFIX_BYTES = 26
VALUE_BYTES = 4 * MIB
ATOMIC_ITEMS = 1000
ATOMIC_KEY_BYTES = 256 * KIB
ATOMIC_VALUE_BYTES = 4 * MIB
ADMIN_BODY_BYTES = 2 * MIB
DEFINITION_BYTES = 2 * MIB
TABLE_COLUMNS = 1000
TABLE_INDEXES = 64
NUMBER_DIGITS = 4300
CONDITIONS = 1000
QUERY_FIELDS = 100
SERVICE_TOKENS = 1000
SUBSCRIPTIONS = 1000
IDEMPOTENCY_KEY_BYTES = 256
IDEMPOTENCY_MS = 3_600_000

Positive = Annotated[int, Meta(gt=0)]


class Limits(Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """The limits that the config file can change."""

    request_bytes: Positive = 32 * MIB
    request_items: Positive = 100_000
    request_depth: Annotated[int, Meta(ge=6, le=1000)] = 64
    request_read_seconds: Annotated[float, Meta(gt=0)] = 60
    reply_bytes: Positive = 64 * MIB
    reply_items: Positive = 100_000
    log_retention_seconds: Annotated[float, Meta(gt=0)] = 3600
    log_retention_bytes: Positive = 64 * MIB
