"""What a run records. All times come from one monotonic clock, in the process that sends and hears everything."""

from msgspec import Struct

PUBLIC, PRIVATE, ROWS, DOCUMENTS, JOBS = SPACES = ("public", "private", "rows", "documents", "jobs")
"""The first two are key-value dataspaces with one name and the same keys."""

BANKS = ("entry-bank", "row-bank", "document-bank")
"""A run of transfers has these spaces instead."""

JOB = "job/"
"""Begins the keys of the documents that are taken."""

NOT_SHOWN = "NotShown"
"""Stands as the result for a key that a query left out."""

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

    ttl: float | None = None
    lease: float | None = None
    lease_id: str | None = None

    bank: str | None = None
    """Each step of a transfer names its own space. Its `value` is then a balance, and its `by` any amount."""
    min: int | None = None

    @property
    def is_lasting(self):
        """Nothing overwrites its trace, so the last read shows whether it happened."""
        return bool(self.by) or self.key.startswith("receipt/")


class Result(Struct, omit_defaults=True):
    error: str | None = None
    version: int | None = None
    value: str | None = None
    attempts: int | None = None
    lease_id: str | None = None


class Call(Struct, omit_defaults=True):
    """One HTTP request. Those with the same number are repeats under one Idempotency-Key."""

    number: int
    space: str
    steps: list[Step]
    atomic: bool = False
    idempotent: bool = False

    prefix: str | None = None
    """If given, a range was read, and the steps are the keys that it could have shown."""

    color: str | None = None
    """If given, the range was read by a query for the items of this color."""

    examined: int | None = None

    is_sum: bool = False
    """If true, the range was added up by the service, and the only result holds the sum."""

    trespass: dict[str, str] = {}
    """Attributes that aim it at a dataspace which is not the caller's."""

    service: str = ""
    token: str = ""
    node: int = 0
    start: float = 0
    end: float = 0
    error: str | None = None
    results: list[Result] = []

    @property
    def wrote(self):
        return any(it.operation != "get" and not got.error for it, got in zip(self.steps, self.results, strict=False))


class Change(Struct):
    operation: str
    key: str
    version: int
    value: str | None
    transaction: str | None = None

    actor: str | None = None
    """A run of transfers sends each call's number as its actor."""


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


class ClockStep(Struct):
    node: int
    at: float

    offset: float
    """From then on, the node's wall clock is so many seconds ahead."""


class Rewind(Struct):
    """The backend went back in time. What it committed from `start` to `end` may be lost, and nothing else."""

    start: float
    end: float


class Backup(Struct):
    start: float

    balances: dict[str, dict[str, int]]
    """This is what a restore of the backup held, by bank and key."""


class History(Struct):
    calls: list[Call] = []
    streams: list[Stream] = []
    rulings: list[Ruling] = []
    faults: list[tuple[str, float, float]] = []
    clock_steps: list[ClockStep] = []
    promotions: list[float] = []
    rewinds: list[Rewind] = []

    audited_rewinds: int = 0
    """How many the nodes' audit records tell of."""

    moves_asked: dict[str, int] = {}
    moves_done: int = 0

    settled_at: float = 0
    """The faults were over and nothing was under way. Open streams then had time to catch up."""

    last_reads: dict[str, int] = {}
    """By space, the number of the call that read all of it at the end."""

    used_bytes: dict[str, int] = {}

    backups: list[Backup] = []

    unsettled: list[str] = []
    """These intents, decisions and locks were still stored when the wait for them ended."""

    mishaps: list[str] = []
    """What went wrong outside the calls, such as a traceback in a node's log."""
