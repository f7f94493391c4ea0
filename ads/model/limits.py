"""Defines the limits on requests."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

KIB = 2**10
MIB = 2**20

KEY_BYTES = 1024
NAME_CHARACTERS = 128
AUTO_KEY_SUFFIX_BYTES = 26
VALUE_BYTES = 4 * MIB
TRANSACTION_PARTS = 16
ATOMIC_ITEMS = 1000
ATOMIC_KEY_BYTES = 256 * KIB
ATOMIC_VALUE_BYTES = 4 * MIB
ADMIN_BODY_BYTES = 2 * MIB
DEFINITION_BYTES = 2 * MIB
TABLE_COLUMNS = 1000
DEEPEST = 250
TABLE_INDEXES = 64
NUMBER_DIGITS = 4300
COUNTER_DIGITS = 1000
CONDITIONS = 1000
QUERY_FIELDS = 100
SERVICE_TOKENS = 1000
SUBSCRIPTIONS = 1000
FORMER_SECRETS = 10
UNREGISTERED_GRANTS = 1000
"""A service may grant rights on one dataspace to at most this many unregistered services."""
SCOPES = 100
"""A service holds at most this many narrow rights on one dataspace."""
LOGGED_ID_CHARACTERS = 1024
"""Events carry this much of a conversation-id. The reply echoes all of it."""
IDEMPOTENCY_KEY_BYTES = 256
IDEMPOTENCY_MS = 3_600_000
PACKAGE_BYTES = 256 * MIB
PACKAGE_UNPACKED_BYTES = 512 * MIB
PACKAGE_MEMBERS = 10_000
PACKAGE_MANIFEST_BYTES = MIB
PACKAGE_TOOLS = 100
PACKAGE_ARCHIVES = 1000
ARCHIVE_NAME_BYTES = 255
DEPLOY_DATASPACES = 500
SMALL_BODY_BYTES = 64 * KIB
"""Larger requests have their own queue and share the event loop in turns, so that small ones never wait long."""

Positive = Annotated[int, Meta(gt=0)]
Policy = Literal["earliest-deadline-first", "fifo", "lifo", "priority", "deadline-monotonic", "shortest-job-first"]


class Limits(Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    request_bytes: Positive = 32 * MIB
    request_items: Positive = 100_000
    request_depth: Annotated[int, Meta(ge=6, le=DEEPEST)] = 64
    request_read_seconds: Annotated[float, Meta(gt=0)] = 60
    reply_bytes: Positive = 64 * MIB
    reply_items: Positive = 100_000
    reply_memory_bytes: Positive = 256 * MIB
    log_retention_seconds: Annotated[float, Meta(gt=0)] = 3600
    log_retention_bytes: Positive = 64 * MIB
    stored_reply_bytes: Positive = 256 * MIB
    service_dataspaces: Positive = 1000
    service_definition_bytes: Positive = 16 * MIB
    service_subscriptions: Positive = 2000
    service_waits: Positive = 5000
    scheduling: Policy = "earliest-deadline-first"
    queue_size: Positive = 2048
    default_deadline_ms: Positive = 1000
