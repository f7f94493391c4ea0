"""Takes rounds of measurements, and prints them as Markdown tables."""

import statistics

from tests.benchmarks.wrk import measure


class Figures:
    """One system's rounds of one workload."""

    def __init__(self, rounds):
        self.rounds, rates = rounds, [each["rate"] for each in rounds]
        self.rate, median, p99 = map(self.median, ("rate", "median_ms", "p99_ms"))
        self.spread = f"{self.rate:,.{1 if self.rate < 20 else 0}f} ±{(max(rates) - min(rates)) / 2 / self.rate:.0%}"
        self.latency = " / ".join(f"{each:.{2 if each < 1 else 1 if each < 10 else 0}f}" for each in (median, p99))

    def median(self, name):
        return statistics.median(each[name] for each in self.rounds)


def take_turns(measurements, options):
    """The systems take turns, so that a change in the machine's speed falls on all of them."""
    rounds = [[measurement() for measurement in measurements] for _ in range(options.rounds)]
    return map(Figures, zip(*rounds, strict=True))


def compare(targets, workload, folder, options):
    def turn_of(target):
        return lambda: measure(target.load(workload), folder, options.seconds, connections)

    connections = workload.connections or options.connections
    return take_turns([*map(turn_of, targets)], options)


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
