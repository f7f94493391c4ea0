"""Small histories that keep every guarantee."""

from msgspec.structs import replace

from tests.rig.checks import violations_in
from tests.rig.dataspaces import DATASPACES, color_of
from tests.rig.history import (
    JOB,
    JOBS,
    NO_REPLY,
    NOT_SHOWN,
    PUBLIC,
    ROWS,
    Call,
    Change,
    ClockStep,
    Delivery,
    History,
    Result,
    Rewind,
    Ruling,
    Step,
    Stream,
)

ABSENT, SKIPPED = Result("DoesNotExist"), Result("NotExecuted")
COUNTER, RECEIPT = "counter/0", "receipt/1"
FLOOR = 10**15


def get(key, version, value):
    return Step("get", key), Result(None, version, value and f"public-{value}")


def put(key, value, version, operation="put", on=None):
    return Step(operation, key, f"public-{value}", on), Result(None, version)


def increment(by, version=None, total=None):
    return Step("put", COUNTER, by=by), Result(None, version, total)


class Story:
    """Each call takes half a second, and the next begins half a second later. Events come as their calls end."""

    space = PUBLIC

    def __init__(self):
        self.listener, self.watch = Stream("listener", self.space, "member"), Stream("watch", self.space, "member", "m")
        self.history = History(streams=[self.listener, self.watch], settled_at=50)

    def now(self):
        return len(self.history.calls) + 1

    def call(self, *outcomes, **options):
        steps, results = map(list, zip(*outcomes, strict=True))
        call = Call(self.now(), self.space, steps, start=self.now(), end=self.now() + 0.5)
        self.history.calls.append(replace(call, results=[] if "error" in options else results, **options))
        return self.history.calls[-1]

    def write(self, *outcomes, to=None, **options):
        call = self.call(*outcomes, **options)
        for stream in to or self.history.streams:
            changes = [
                Change(step.operation, step.key, result.version, step.value or result.value)
                for step, result in outcomes
                if step.operation != "get"
            ]
            stream.deliveries.append(Delivery(call.end, f"{call.number:03}", changes))
        return call

    def read_all(self, *outcomes):
        last = self.call(*outcomes, prefix="")
        size_of = DATASPACES[self.space].size_of
        self.history.last_reads[self.space] = last.number
        self.history.used_bytes[self.space] = sum(len(it.key) + size_of(got.value) for it, got in outcomes if got.value)
        return last

    def fired(self):
        return {check for check, _ in violations_in(self.history)}


class Entries(Story):
    def __init__(self):
        super().__init__()
        self.guest_listener = Stream("listener", PUBLIC, "guest", is_guest=True)
        self.guest_watch = Stream("watch", PUBLIC, "guest", "g", is_guest=True)
        self.history.streams += [self.guest_listener, self.guest_watch]
        guest = {"service": "guest", "token": "g"}

        self.first = self.write(put("a", 1, 1))
        self.second = self.write(put("a", 2, 2, "set", on=1))
        self.read = self.call(get("a", 2, 2))
        self.refused = self.call(put("a", 3, None), error="Unavailable")
        self.doubted = self.write(put("b", 4, 1), error="OutcomeUnknown")
        self.read_of_doubted = self.call(get("b", 1, 4))
        self.counted = self.write(increment(1, 1, "1"), idempotent=True)
        self.repeat = self.call(increment(1, 1, "1"), idempotent=True, number=self.counted.number)
        self.unheard = self.write(increment(10, 2, "11"), error=NO_REPLY)
        self.dropped = self.call(increment(100), error=NO_REPLY)
        self.last_count = self.write(increment(1000, 3, "1011"))
        self.atomic = self.write(put(RECEIPT, 5, 1, "add"), get("b", 1, 4), put("a", 6, 3), atomic=True)
        self.rival = self.write(get("a", 3, 6), put("b", 7, 2), atomic=True)
        self.failed = self.call((Step("add", "a", "public-8"), Result("AlreadyExists")))
        self.undone = self.call((Step("put", "b", "public-9"), SKIPPED), (Step("get", "c"), ABSENT), atomic=True)
        self.delete = self.write((Step("delete", "a", version=3), Result(None, 3)))
        self.miss = self.call((Step("get", "a"), ABSENT))
        self.range = self.call((Step("get", "a"), ABSENT), get("b", 2, 7), prefix="")
        self.trespass = self.call(get("a", None, None), trespass={"private": "true"}, error="NoSuchDataspace")

        self.history.rulings.append(Ruling("guest", "g", "right", False, self.now() - 0.1, self.now() + 1.9))
        self.denied = self.call(get("b", None, None), error="AccessDenied", **guest)
        self.hidden = self.write(put("b", 10, 3), to=(self.listener, self.watch))
        self.history.rulings.append(Ruling("guest", "g", "right", True, self.now() - 0.05))
        self.guest_listener.deliveries.append(Delivery(self.now(), "", [], gap=True))
        self.admitted = self.call(get("b", 3, 10), **guest)
        self.again = self.write(put("a", 11, 7, "add"))

        counter = Step("get", COUNTER), Result(None, 3, "1011")
        self.last = self.read_all(get("a", 7, 11), get("b", 3, 10), counter, get(RECEIPT, 1, 5))


class Queries(Story):
    space = ROWS

    def __init__(self):
        super().__init__()
        self.value = "rows-1"
        shown = Step("get", "a"), Result(None, 1, self.value)
        self.write((Step("put", "a", self.value), Result(None, 1)))
        self.query = self.call(shown, prefix="", color=color_of(self.value))
        self.other_query = self.call((Step("get", "a"), Result(NOT_SHOWN)), prefix="", color="no other")
        self.history.settled_at = self.now() - 0.1
        self.last_query = self.call(shown, prefix="", color=color_of(self.value), examined=1)
        self.read_all(shown)


class Jobs(Story):
    space = JOBS

    def __init__(self):
        super().__init__()
        job, brief = f"{JOB}1", "brief/2"

        def take(version, attempts, lease):
            return Step("take", job, lease=lease), Result(None, version, "jobs-1", attempts, f"lease-{attempts}")

        nothing = Step("take", JOB, lease=1), Result("DoesNotExist")
        self.too_early = self.call(nothing)
        self.write((Step("add", job, "jobs-1"), Result(None, 1)))
        self.idle = self.call((Step("get", "other"), ABSENT))
        self.first_take = self.write(take(2, 1, 2))
        self.renewal = self.write((Step("set", job, lease=3, lease_id="lease-1"), Result(None, 3, "jobs-1")))
        self.call(nothing)
        self.call(nothing)
        self.call(nothing)
        self.second_take = self.write(take(4, 2, 9))
        self.too_late = self.call((Step("set", job, lease_id="lease-1"), Result("NewerVersion", 4)))
        self.finish = self.write((Step("delete", job, lease_id="lease-2"), Result(None, 4)))

        self.brief = self.write((Step("add", brief, "jobs-2", ttl=30), Result(None, 1)))
        self.present = self.call((Step("get", brief), Result(None, 1, "jobs-2")))
        self.history.clock_steps.append(ClockStep(1, self.now() - 0.1, 60))
        self.gone = self.call((Step("get", brief), ABSENT), node=1)
        self.still_present = self.call((Step("get", brief), Result(None, 1, "jobs-2")))
        for stream in self.history.streams:
            stream.deliveries.append(Delivery(self.now() - 0.1, "099", [Change("expire", brief, 1, None)]))
        self.read_all((Step("get", brief), ABSENT), (Step("get", job), ABSENT))


class LossyFailover(Story):
    """A lagging replica is promoted. ADS raises the versions, sends a gap and lets the watch expire."""

    def __init__(self):
        super().__init__()
        self.write(put("a", 1, 1))
        self.write(put("a", 2, 2))
        self.write(put("b", 3, 1))
        start = self.now() - 0.1
        self.write(put("c", 4, 1))
        self.write(put("a", 5, 3))
        lost_delete = self.write((Step("delete", "a", version=3), Result(None, 3)), idempotent=True)
        self.lost = self.write(put(RECEIPT, 6, 1, "add"))
        self.history.rulings.append(Ruling("guest", "g", "token", False, self.now() - 0.3))
        self.history.rewinds.append(Rewind(start, self.now() - 0.2))
        self.history.promotions.append(self.now() - 0.1)
        self.history.audited_rewinds = 1

        self.watch.expired, self.gap = True, Delivery(self.now(), "", [], gap=True)
        self.listener.deliveries.append(self.gap)
        self.history.streams.append(new_watch := Stream("watch", PUBLIC, "member", "m", began=self.now()))
        self.history.streams.append(Stream("listener", PUBLIC, "guest", is_guest=True))
        self.raised = self.call(get("a", FLOOR, 2))
        self.call((lost_delete.steps[0], Result("NewerVersion", FLOOR)), idempotent=True, number=lost_delete.number)
        self.denied = self.call(get("a", None, None), error="Unauthenticated", service="guest", token="g")
        self.after = self.write(put("a", 7, FLOOR + 1, on=FLOOR), to=(self.listener, new_watch))
        self.other_node = self.write(put("d", 8, FLOOR + 1), to=(self.listener, new_watch), node=1)
        lost = Step("get", RECEIPT), ABSENT
        self.last = self.read_all(
            get("a", FLOOR + 1, 7), get("b", FLOOR, 3), get("c", FLOOR, 4), get("d", FLOOR + 1, 8), lost
        )
