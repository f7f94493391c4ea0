"""The nodes' wall clocks: how the rig steps them, and what they can have shown at a given time."""

import math
import mmap
import os
import time
from pathlib import Path

from tests.rig.history import ClockStep

SLACK_SECONDS = 0.01
"""ADS rounds times to milliseconds, and the machine's wall clock may drift against its monotonic one."""


class Clock:
    def __init__(self, path, node, history):
        self._node, self._history = node, history
        path.write_bytes(bytes(8))
        with path.open("r+b") as file:
            self._shared = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        python_path = filter(None, (str(Path(__file__).with_name("clock_shim")), os.environ.get("PYTHONPATH")))
        self.environment = {"RIG_CLOCK": str(path), "PYTHONPATH": os.pathsep.join(python_path)}
        self.offset = 0

    def set_offset(self, seconds):
        if seconds != self.offset:
            self.offset, self._shared[0] = seconds, round(seconds * 1e9)
            self._history.clock_steps.append(ClockStep(self._node, time.monotonic(), seconds))


def readings(history, start, end, nodes=(0, 1)):
    """Bounds on what these nodes' clocks showed from `start` to `end`, on the scale of the history's times."""
    offsets = []
    for node in nodes:
        steps = [ClockStep(node, -math.inf, 0), *(step for step in history.clock_steps if step.node == node)]
        offsets.append(next(step.offset for step in reversed(steps) if step.at <= start))
        offsets += [step.offset for step in steps if start < step.at <= end]
    return start + min(offsets) - SLACK_SECONDS, end + max(offsets) + SLACK_SECONDS
