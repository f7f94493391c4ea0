"""Each dataspace's lanes, made when they are first needed."""

from msgspec import Struct

from ads.catalog.catalog import Catalog, Dataspace
from ads.operations.lane import Arrivals, Lane
from ads.operations.rate_limiter import Meter
from ads.storage.instance import Instance


class Lanes(Struct, frozen=True):
    """Two queues, so that plain reads never wait for a commit."""

    instance: Instance
    reads: Lane
    writes: Lane
    meter: Meter

    @classmethod
    def to(cls, instance: Instance, space: str, arrivals: Arrivals | None = None) -> "Lanes":
        return cls(instance, Lane(instance, space), Lane(instance, space, arrivals), Meter(instance, space))


class AllLanes:
    def __init__(self, catalog: Catalog) -> None:
        self._claims = catalog.system.claims
        self.arrivals = Arrivals()
        self._by_id: dict[str, Lanes] = {}

    def of(self, dataspace: Dataspace) -> Lanes:
        instance, space = dataspace.home.instance, dataspace.definition.id
        if space not in self._by_id:
            if len(self._by_id) > 2 * len(self._claims):
                claimed = {claim.dataspace_id for claim in self._claims.values()}
                self._by_id = {key: lanes for key, lanes in self._by_id.items() if key in claimed}
            self._by_id[space] = Lanes.to(instance, space, self.arrivals)
        return self._by_id[space]
