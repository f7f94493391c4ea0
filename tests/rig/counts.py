"""A run's counts, as rows of two Markdown tables."""

from collections import Counter

from tests.rig.checks.failover import outages
from tests.rig.faults import KINDS
from tests.rig.history import NO_REPLY, SPACES


def failures(history):
    errors = Counter(call.error for call in history.calls)
    return {
        "Unavailable": errors["Unavailable"],
        "OutcomeUnknown": errors["OutcomeUnknown"],
        "no reply": errors[NO_REPLY],
    }


def counts(history):
    written = {(call.space, call.number) for call in history.calls if call.wrote}
    takes = {call.number for call in history.calls if call.wrote and call.steps[0].operation == "take"}
    changes = [change for stream in history.streams for each in stream.deliveries for change in each.changes]
    by_space = [[call for call in history.calls if call.space == space] for space in SPACES]
    slowest = max((each for calls in by_space for each in outages(calls, history.promotions)), default=None)
    return {
        "requests": len(history.calls),
        "acknowledged writes": len(written),
        "takes": len(takes),
        "expiries": len({change.key for change in changes if change.operation == "expire"}),
        **failures(history),
        "events": len(changes),
        "rewinds": len(history.rewinds),
        "longest outage": slowest,
    }


def rows(run, history, outcomes, violations):
    """One for the faults, and one for what came of them."""
    faults = Counter(kind for kind, _, _ in history.faults)
    by_verb = {}
    for kind in KINDS:
        by_verb.setdefault(kind.split()[0], []).append(faults[kind])
    done = {"run": run, "faults": len(history.faults)}
    done |= {verb: "/".join(map(str, numbers)) if any(numbers) else "" for verb, numbers in by_verb.items()}
    done |= {"moves": history.moves_done, "revocations": sum(not ruling.allows for ruling in history.rulings)}
    seen = {name: _written(count) for name, count in outcomes.items()}
    return done, {"run": run} | seen | {"violations": len(violations)}


def _written(number):
    return "" if number is None else f"{number:,}" if isinstance(number, int) else f"{number:.1f} s"


def markdown(cells):
    return f"| {' | '.join(map(str, cells))} |"
