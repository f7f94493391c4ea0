"""What the catalogue keeps about installations, names, copies and processes."""

from ads.model.dataspaces import Stored

ROLLOUT_KEY = "current"
CUSTODY_KEY = b"custody"


class Custody(Stored, frozen=True, kw_only=True):
    """Each instance has one. It says which installation uses the store, and whether as its system instance."""

    installation: str = ""

    store_id: str = ""
    """Tells this store and its copies from all others, whatever a config calls it."""

    system_id: str = ""
    """The id of the installation's system instance, or empty if this is it."""

    adopters: frozenset[str] = frozenset()
    """The installations that have held the store with `adopt` set. That setting does not win it back for them."""

    era: int = 0
    """The version floor that its dataspaces were given when it last went back in time."""

    promotions: frozenset[str] = frozenset()
    """The backend's failovers that a node has checked for losses."""

    arriving: str = ""
    """Names the move that is copying the system tables here."""

    is_leaving: bool = False
    """A move asks other changes of the system tables to wait a moment, so that its copy can catch up."""

    handed_over: str = ""
    """Names the move that took the system tables from here, until its leftovers are cleared away."""

    @property
    def is_system(self) -> bool:
        return not self.system_id


UNOWNED = Custody()


class Claim(Stored, frozen=True, kw_only=True):
    """Gives a name to one dataspace."""

    dataspace_id: str
    instance_id: str
    name: str
    owner: str | None
    data_type: str


class Configured(Stored, frozen=True, kw_only=True):
    """The config file has been applied to this dataspace, so its absence means that an admin removed it."""

    dataspace_id: str


class Handover(Stored, frozen=True, kw_only=True):
    """A move or a restore under way. Its owner keeps rewriting it; deleting it before it is decided calls it off."""

    instance_ids: frozenset[str] = frozenset()
    """Where its copies are staged."""

    moves: str | None = None
    items_copied: int = 0
    is_decided: bool = False


class Retired(Stored, frozen=True, kw_only=True):
    """By its id, a dataspace that a copy has replaced. It must never be revived."""

    instance_id: str


class Presence(Stored, frozen=True, kw_only=True):
    """A process that may hold a lease."""

    doubted: bool = False
