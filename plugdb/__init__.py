"""The contract between ADS and a storage engine, and the plugins that fulfil it."""

from plugdb.contract import (
    LONG_LOG_BYTES,
    MAX_COMMIT_BYTES,
    MAX_KEY_BYTES,
    MAX_KEYS,
    MAX_WRITES,
    Backend,
    Commit,
    LogPage,
    Page,
    Record,
    Settings,
    count_within,
    pack,
    unpack,
)
from plugdb.errors import BackendError, Conflict, Full, Misconfigured, OutcomeUnknown, Unavailable

__all__ = [
    "LONG_LOG_BYTES",
    "MAX_COMMIT_BYTES",
    "MAX_KEYS",
    "MAX_KEY_BYTES",
    "MAX_WRITES",
    "Backend",
    "BackendError",
    "Commit",
    "Conflict",
    "Full",
    "LogPage",
    "Misconfigured",
    "OutcomeUnknown",
    "Page",
    "Record",
    "Settings",
    "Unavailable",
    "count_within",
    "pack",
    "unpack",
]
