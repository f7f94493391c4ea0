"""Each of the protocol's errors is an exception of the same name."""

from lxml.etree import _Element as Element


class AdsError(Exception):
    dataspace: str | None = None
    """In a transaction, this names the dataspace of the step that failed."""

    step: int | None = None
    """In a client's `atomic`, this is the position of the step that failed, counted from 0."""

    def __init__(self, message: str, key: str | None = None, version: int | None = None) -> None:
        text = message if version is None else f"{message}, {version}"
        super().__init__(text if key is None else f"{key!r}: {text}")
        self.message = message
        self.key = key
        """This is the key of the item that failed, if one did."""
        self.version = version
        """For NewerVersion, this is the item's current version."""


class DoesNotExist(AdsError): ...


class AlreadyExists(AdsError): ...


class NewerVersion(AdsError): ...


class NoSuchDataspace(AdsError): ...


class AccessDenied(AdsError): ...


class TypeMismatch(AdsError): ...


class UnknownOperation(AdsError): ...


class OperationNotSupported(AdsError): ...


class UnknownFatalError(AdsError): ...


class InvalidRequest(AdsError): ...


class Unauthenticated(AdsError): ...


class NoSuchTable(AdsError): ...


class SchemaViolation(AdsError): ...


class LimitExceeded(AdsError): ...


class Unavailable(AdsError): ...


class OutcomeUnknown(AdsError): ...


class NotExecuted(AdsError): ...


class SchemaVersionConflict(AdsError): ...


class CursorExpired(AdsError): ...


class DeadlineExceeded(AdsError): ...


class QuotaExceeded(AdsError): ...


class RateLimited(AdsError): ...


BY_NAME = {kind.__name__: kind for kind in AdsError.__subclasses__()}


class TooManyConflicts(AdsError):
    """Every run of a transaction's function met a change of what it had read. Only the client raises this."""


def error_of(element: Element) -> AdsError:
    kind, version = BY_NAME.get(element.attrib["error"], AdsError), element.get("version")
    return kind(element.text or "", element.get("key"), int(version) if version else None)
