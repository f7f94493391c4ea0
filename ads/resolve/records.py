"""What the system instance keeps about names, copies and processes."""

from ads.model.dataspaces import Stored

ROLLOUT_KEY = "current"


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
