"""The ways in which a backend fails. Callers act on the difference."""


class BackendError(Exception):
    """The text is for the operator's log. It may name an address, but never a password."""


class Conflict(BackendError):
    """A check failed and nothing was written: read again and retry."""


class Unavailable(BackendError):
    """Nothing was written, and this call never will write anything."""


class Full(Unavailable):
    """The store has no room for this commit."""


class OutcomeUnknown(BackendError):
    """The commit may have landed, or may land later."""


class Misconfigured(BackendError):
    """Waiting will not help: the operator must change a setting or install something."""
