"""Defines the catalogue's records about installations, names, copies and processes."""

from ads.model.dataspaces import Stored

ROLLOUT_KEY = "current"
CUSTODY_KEY = b"custody"


class Custody(Stored, frozen=True, kw_only=True):
    """Says which installation uses an instance's store, and whether as its system instance."""

    installation: str = ""

    store_id: str = ""
    """Tells this store and its copies from all others, whatever a config calls it."""

    system_id: str = ""
    """This names the installation's system instance, and is empty in that instance itself."""
    adopters: frozenset[str] = frozenset()
    """These installations have held the store with `adopt` set, so that setting cannot win it back for them."""

    era: int = 0
    """This is the minimum version that the store's dataspaces were given when it last went back in time."""

    promotions: frozenset[str] = frozenset()
    """A node has already checked these failovers of the backend for lost commits."""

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
    """Records that the config file was applied to a dataspace, so that its absence means an admin removed it."""

    dataspace_id: str


class Handover(Stored, frozen=True, kw_only=True):
    """Records a running move or restore. Its owner keeps rewriting it; deleting it while undecided calls it off."""

    instance_ids: frozenset[str] = frozenset()
    moves: str | None = None
    items_copied: int = 0
    is_decided: bool = False


class Retired(Stored, frozen=True, kw_only=True):
    """Records, under its id, a dataspace that a copy has replaced. That dataspace must never be revived."""

    instance_id: str


class Presence(Stored, frozen=True, kw_only=True):
    """Records a process that may hold a lease."""

    doubted: bool = False
