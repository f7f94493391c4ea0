"""Python runs this in each of a node's processes. It shifts the wall clock, and leaves the monotonic clock alone.

The file that $RIG_CLOCK names holds the offset in nanoseconds, and the rig changes it while the node runs.
"""

import mmap
import os
import time
from pathlib import Path

with Path(os.environ["RIG_CLOCK"]).open("rb") as file:
    offset = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).cast("q")

true_time_ns = time.time_ns
time.time_ns = lambda: true_time_ns() + offset[0]
time.time = lambda: time.time_ns() / 1e9
