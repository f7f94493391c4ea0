"""The orders in which queued requests can run. The lowest rank goes first, and ties in order of arrival."""

from collections.abc import Callable

from msgspec import Struct


class Demand(Struct, gc=False):
    service: str
    priority: int
    arrived: float

    allowed: float
    """The seconds that it has, by its own deadline or the default one."""

    has_deadline: bool
    cost: int


RANKS: dict[str, Callable[[Demand], float]] = {
    "earliest-deadline-first": lambda demand: demand.arrived + demand.allowed,
    "fifo": lambda demand: 0,
    "lifo": lambda demand: -demand.arrived,
    "priority": lambda demand: -demand.priority,
    "deadline-monotonic": lambda demand: demand.allowed,
    "shortest-job-first": lambda demand: demand.cost,
}
