"""Judges a history. Each check is named after a guarantee, and yields a message for each breach of it."""

from tests.rig.checks import access, events, failover, items, jobs, requests
from tests.rig.checks.facts import surviving_facts
from tests.rig.history import SPACES

CHECKS = [*items.CHECKS, *requests.CHECKS, *jobs.CHECKS, *events.CHECKS, *access.CHECKS, *failover.CHECKS]
RECOVERY = "ads_recovers_from_every_fault"


def violations_in(history):
    """Pairs of a check's name and a message."""
    found = [(RECOVERY, mishap) for mishap in history.mishaps]
    for space in SPACES:
        facts = surviving_facts(history, space)
        found += [(check.__name__, f"{space}: {message}") for check in CHECKS for message in check(facts)]
    return found
