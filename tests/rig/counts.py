"""A run's counts, as a row of a Markdown table."""

from collections import Counter

from tests.rig.faults import KINDS
from tests.rig.history import NO_REPLY


def counts(history):
    errors = Counter(call.error for call in history.calls)
    written = {
        (call.space, call.number)
        for call in history.calls
        if any(it.operation != "get" and not result.error for it, result in zip(call.steps, call.results, strict=False))
    }
    return {
        "moves": history.moves_done,
        "revocations": sum(not ruling.allows for ruling in history.rulings),
        "requests": len(history.calls),
        "acknowledged writes": len(written),
        "Unavailable": errors["Unavailable"],
        "OutcomeUnknown": errors["OutcomeUnknown"],
        "no reply": errors[NO_REPLY],
        "events": sum(len(each.changes) for stream in history.streams for each in stream.deliveries),
    }


def row(store, seed, history, violations):
    faults = Counter(kind for kind, _, _ in history.faults)
    by_verb = {}
    for kind in KINDS:
        by_verb.setdefault(kind.split()[0], []).append(str(faults[kind]))
    cells = {"store": store, "seed": seed, "faults": len(history.faults)}
    cells |= {verb: "/".join(numbers) for verb, numbers in by_verb.items()}
    cells |= {name: f"{count:,}" for name, count in counts(history).items()}
    return cells | {"violations": len(violations)}


def markdown(cells):
    return f"| {' | '.join(map(str, cells))} |"
