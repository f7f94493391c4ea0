"""This is the Python client. Of the server's code, it loads only the value types and the XML writer."""

from ads.client import op, where
from ads.client.client import AsyncClient, Client
from ads.client.definitions import Backend, Column, Dataspace, HeldRights, Holdings, Listener, Rights, Service, Token
from ads.client.deployments import Deployment, Package, Plan
from ads.client.errors import (
    AccessDenied,
    AdsError,
    AlreadyExists,
    CursorExpired,
    DeadlineExceeded,
    DoesNotExist,
    InvalidRequest,
    LimitExceeded,
    NewerVersion,
    NoSuchDataspace,
    NoSuchTable,
    NotExecuted,
    OperationNotSupported,
    OutcomeUnknown,
    QuotaExceeded,
    RateLimited,
    SchemaVersionConflict,
    SchemaViolation,
    TypeMismatch,
    Unauthenticated,
    Unavailable,
    UnknownFatalError,
    UnknownOperation,
)
from ads.client.events import Change, Event, parse_webhook
from ads.client.items import Document, Item
from ads.client.jobs import Job
from ads.client.modes import Async, Sync
from ads.client.op import Counter
from ads.client.queries import Documents, Group, Table
from ads.client.spaces import Entries

__all__ = [
    "AccessDenied",
    "AdsError",
    "AlreadyExists",
    "Async",
    "AsyncClient",
    "Backend",
    "Change",
    "Client",
    "Column",
    "Counter",
    "CursorExpired",
    "Dataspace",
    "DeadlineExceeded",
    "Deployment",
    "Document",
    "Documents",
    "DoesNotExist",
    "Entries",
    "Event",
    "Group",
    "HeldRights",
    "Holdings",
    "InvalidRequest",
    "Item",
    "Job",
    "LimitExceeded",
    "Listener",
    "NewerVersion",
    "NoSuchDataspace",
    "NoSuchTable",
    "NotExecuted",
    "OperationNotSupported",
    "OutcomeUnknown",
    "Package",
    "Plan",
    "QuotaExceeded",
    "RateLimited",
    "Rights",
    "SchemaVersionConflict",
    "SchemaViolation",
    "Service",
    "Sync",
    "Table",
    "Token",
    "TypeMismatch",
    "Unauthenticated",
    "Unavailable",
    "UnknownFatalError",
    "UnknownOperation",
    "op",
    "parse_webhook",
    "where",
]
