"""What ADS asks of a storage engine: ordered records, checked commits and a log.

Versions, expiry, rights, retries and data types are all written once, above this contract.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import msgspec

from plugdb.errors import Misconfigured

MAX_KEY_BYTES = 2048
MAX_KEYS = 8192
"""One read, one page or one commit's checks hold at most this many keys."""
MAX_WRITES = 32768
MAX_COMMIT_BYTES = 6 * 2**20
"""A commit's packed values and twice its written keys add up to at most this. Its log entry may be as long."""
LONG_LOG_BYTES = 9_700_000
"""A log entry this long holds the largest value together with the one that it replaced, beside small changes."""


class Settings(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """Every plugin takes these settings, and adds its own in a subclass.

    The field `cluster_file` is the setting `cluster-file`.
    """

    namespace: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,47}\Z")] = "ads"
    """Two namespaces on one server share nothing."""

    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 5.0
    """ADS cancels a call after this many seconds."""

    backlog_bytes: Annotated[int, msgspec.Meta(gt=0)] = 2**30
    """ADS lets a space's log hold at most this much."""

    total_log_bytes: Annotated[int, msgspec.Meta(gt=0)] | None = None
    """ADS lets all logs of the instance hold at most this much together. The default is four times `backlog_bytes`."""


SettingsT = TypeVar("SettingsT", bound=Settings)


class Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a backend stores under a key. It gives all three fields back as they came, and acts on the stamp alone."""

    stamp: int
    """A commit's checks compare this number, which is from 1 to 2**63 - 1."""

    expires: int = 0
    """This number is from 0 to 2**63 - 1. The backend itself never expires anything."""

    value: Any = None
    """The value is anything that `pack` takes. A dict is a row: it maps column names to text or bytes."""


pack: Callable[[Any], bytes] = msgspec.msgpack.Encoder().encode
unpack: Callable[[bytes], Any] = msgspec.msgpack.Decoder().decode


class Commit(msgspec.Struct, frozen=True):
    checks: dict[bytes, int]
    """Each of these keys must carry the given stamp; 0 means that it must be absent."""

    writes: dict[bytes, Record | None]
    """None deletes the key, whether or not it exists."""

    log: bytes | None = None
    """This entry is appended to the space's log."""

    is_vital: bool = False
    """A vital commit deletes data or keeps ADS running. A full store should take it all the same, if it can."""


class Page(msgspec.Struct, frozen=True):
    rows: list[tuple[bytes, Record]]

    more: bool
    """False promises that the range holds nothing further. True needs at least one row, to go on from."""


class LogPage(msgspec.Struct, frozen=True):
    entries: list[tuple[int, bytes]]
    """Each entry comes with its position, and the oldest is first."""

    head: int
    """The head is the newest position ever appended, trimmed or not. It is 0 if none was."""

    trimmed: int
    """Entries up to this position may be gone. A reader that was before it has missed some."""


class Backend(ABC, Generic[SettingsT]):
    """A commit is all or nothing and durable when it returns, and every call that starts later sees it.

    A *space* holds one dataspace: records ordered by their keys' bytes, and a log. Its name is 1 to 32
    lower-case letters and digits. It needs no creating, and shares nothing with any other.

    Calls come from one event loop, many at a time, and other processes may be using the same store. No call
    blocks the loop, and any may be cancelled. Failures are the exceptions of `plugdb.errors`; a backend that
    was down works again by itself once its server is back.

    A `budget` bounds memory: stop adding results once their packed values have reached that many bytes.
    With `values` false, every record comes back with None as its value, and costs no budget.
    """

    settings_type: ClassVar[type[Settings]] = Settings

    layout: ClassVar[int] = 1
    """This is the version of the way in which the plugin arranges its data."""

    max_log_bytes: ClassVar[int] = MAX_COMMIT_BYTES
    """Raise this to LONG_LOG_BYTES if the store takes such entries. Otherwise events may lack a previous value."""

    reads_one_moment: ClassVar[bool] = False
    """Set this if one `read` or `scan` always shows the space as it stood at one moment. It saves ADS further reads."""

    restarts: int = 0
    """Increase this on finding that a server has restarted or failed over, before giving any result from it.

    ADS then checks that the store still holds what it acknowledged, before it serves from it again. It is optional.
    """

    def __init__(self, settings: SettingsT, data_dir: Path) -> None:
        """Only remember the settings: `open` does the connecting."""
        self.settings = settings
        self.data_dir = data_dir

    @abstractmethod
    async def open(self) -> None:
        """Connect and prepare the store. If this fails, `close` is called, and later `open` again."""

    @abstractmethod
    async def close(self) -> None:
        """Let go of whatever `open` took, however far it got."""

    @abstractmethod
    async def read(self, space: str, keys: Sequence[bytes], *, values: bool, budget: int) -> list[Record | None]:
        """Return the records of the first keys, in order: at least one, and all if the budget allows.

        Each key is current, but together they need not be one moment's snapshot.
        """

    @abstractmethod
    async def scan(
        self, space: str, start: bytes, stop: bytes, *, reverse: bool, limit: int, values: bool, budget: int
    ) -> Page:
        """Return the first records with `start <= key < stop`, or in reverse the last: `limit` at most."""

    @abstractmethod
    async def commit(self, space: str, commit: Commit) -> None:
        """At one moment: verify the checks or raise Conflict, apply the writes, and append to the log.

        Log positions are positive integers that grow in commit order. Never send a commit a second time:
        if its reply is lost, raise OutcomeUnknown.
        """

    @abstractmethod
    async def read_log(self, space: str, after: int, *, limit: int, budget: int) -> LogPage:
        """Return the entries that follow a position, with none skipped: `limit` at most, which may be 0."""

    async def log_heads(self, spaces: Sequence[str]) -> list[int]:
        """Return each log's head. ADS polls this for hints that other nodes wrote, so override it to ask in one go."""
        return [(await self.read_log(space, 0, limit=0, budget=1)).head for space in spaces]

    @abstractmethod
    async def trim_log(self, space: str, through: int) -> None:
        """Remove the entries up to a position that `read_log` gave. `LogPage.trimmed` never goes back."""

    @abstractmethod
    async def drop(self, space: str) -> bool:
        """Remove a bounded part of a space, and say whether all of it is gone. Its name is never used again."""

    async def promotions(self) -> frozenset[str]:
        """Return a name for each present primary's promotion from a replica, as far as the servers remember.

        This optional method lets a node that has no record of its own tell that writes may have been lost.
        """
        return frozenset()

    async def free_bytes(self) -> int | None:
        """Return how much more the store can take, which is negative if it is overfull, or None if it cannot tell.

        This method is optional. ADS shortens its change logs as the room runs out.
        """
        return None

    def check_layout(self, stored: int) -> None:
        """Refuse a newer layout. Call this in `open` with the version that the store carries."""
        if stored > self.layout:
            raise Misconfigured(
                f"the store has layout version {stored}, but this plugin reads only up to {self.layout}; "
                "upgrade the plugin"
            )


def count_within(sizes: Sequence[int], budget: int) -> int:
    """Return how many results to give: up to the one whose size makes them reach the budget."""
    for count, size in enumerate(sizes, 1):
        if (budget := budget - size) <= 0:
            return count
    return len(sizes)
