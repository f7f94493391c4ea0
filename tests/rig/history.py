"""What a run records. All times come from one monotonic clock, in the process that sends and hears everything."""

from msgspec import Struct

PUBLIC, PRIVATE = SPACES = ("public", "private")
"""Two dataspaces with one name and the same keys."""

NO_REPLY = "NoReply"
IN_DOUBT = ("OutcomeUnknown", NO_REPLY)
DENIALS = ("AccessDenied", "Unauthenticated", "NoSuchDataspace")


class Step(Struct, omit_defaults=True):
    operation: str
    key: str

    value: str | None = None
    """No other write has it, and it begins with its space."""

    version: int | None = None

    by: int | None = None
    """A power of ten that no other increment of the key has, so each digit counts how often one was applied."""

    @property
    def is_lasting(self):
        """Nothing overwrites its trace, so the last read shows whether it happened."""
        return bool(self.by) or self.key.startswith("receipt/")


class Result(Struct, omit_defaults=True):
    error: str | None = None
    version: int | None = None
    value: str | None = None


class Call(Struct, omit_defaults=True):
    """One HTTP request. Those with the same number are repeats under one Idempotency-Key."""

    number: int
    space: str
    steps: list[Step]
    atomic: bool = False
    idempotent: bool = False

    prefix: str | None = None
    """If given, a range was read, and the steps are the keys that it could have shown."""

    trespass: dict[str, str] = {}
    """Attributes that aim it at a dataspace which is not the caller's."""

    service: str = ""
    token: str = ""
    node: int = 0
    start: float = 0
    end: float = 0
    error: str | None = None
    results: list[Result] = []


class Change(Struct):
    operation: str
    key: str
    version: int
    value: str | None


class Delivery(Struct, omit_defaults=True):
    at: float
    cursor: str
    changes: list[Change]
    gap: bool = False


class Stream(Struct, omit_defaults=True):
    """What a listener took, or what a watch told over all the connections that resumed it."""

    kind: str
    space: str
    service: str
    token: str = ""
    began: float = 0
    expired: bool = False

    is_guest: bool = False
    """Its service loses its right from time to time."""

    deliveries: list[Delivery] = []


class Ruling(Struct):
    """From an admin call's return until the opposite call was sent."""

    service: str
    token: str
    about: str
    allows: bool
    start: float
    end: float | None = None


class History(Struct):
    calls: list[Call] = []
    streams: list[Stream] = []
    rulings: list[Ruling] = []
    faults: list[tuple[str, float, float]] = []
    moves_asked: dict[str, int] = {}
    moves_done: int = 0

    settled_at: float = 0
    """The faults were over and nothing was under way. Open streams then had time to catch up."""

    last_reads: dict[str, int] = {}
    """By space, the number of the call that read all of it at the end."""

    used_bytes: dict[str, int] = {}

    mishaps: list[str] = []
    """What went wrong outside the calls, such as a traceback in a node's log."""
