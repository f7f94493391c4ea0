"""Defines the protocol's errors."""

from enum import IntEnum

from msgspec import Struct


class Error(IntEnum):
    DoesNotExist = 1
    AlreadyExists = 2
    NewerVersion = 3
    NoSuchDataspace = 4
    AccessDenied = 5
    TypeMismatch = 6
    UnknownOperation = 7
    OperationNotSupported = 8
    UnknownFatalError = 9
    InvalidRequest = 10
    Unauthenticated = 11
    NoSuchTable = 12
    SchemaViolation = 13
    LimitExceeded = 14
    Unavailable = 15
    OutcomeUnknown = 16
    NotExecuted = 17
    SchemaVersionConflict = 18
    CursorExpired = 19
    DeadlineExceeded = 20
    QuotaExceeded = 21
    RateLimited = 22


class Failure(Struct, frozen=True, gc=False):
    """Reports an error on one element of a reply."""

    error: Error
    message: str


class Refusal(Exception):
    """Reports an error on the root of the reply. Nothing was written, unless the error is OutcomeUnknown."""

    def __init__(self, error: Error, message: str, line: int | None = None) -> None:
        self.error = error
        self.message = f"line {line}: {message}" if line else message
        super().__init__(self.message)

    @property
    def failure(self) -> Failure:
        return Failure(self.error, self.message)


def too_late() -> Refusal:
    return Refusal(Error.DeadlineExceeded, "the request could not start in time for its deadline")


class NoSpace(Refusal):
    def __init__(self, instance_id: str) -> None:
        super().__init__(Error.Unavailable, f"database instance {instance_id} is full; retry once it has room")


class Damaged(Refusal):
    def __init__(self, what: str) -> None:
        super().__init__(Error.UnknownFatalError, f"{what} was altered in the backend, and cannot be decrypted")


class StartError(Exception):
    """The service cannot start as it is set up. The text tells the operator what to change."""
