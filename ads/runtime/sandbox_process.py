"""Runs uninterruptible calls in a process that ends if one exceeds its limits, or if its parent disconnects or dies."""

import gc
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from ads.model.errors import Refusal
from ads.model.limits import MIB

MEMORY_BYTES = 320 * MIB
"""This is enough to decode any document of 4 MiB."""
RETIRING_BYTES = 96 * MIB
"""A process that has grown this large exits after its call, so that the next call has the memory to itself."""
NICENESS = 5


def serve(connection: Connection) -> None:
    os.nice(NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # A lower limit is already set, or this is macOS, which has none.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    gc.disable()  # Decoded JSON has no cycles, and looking for them takes longer than decoding.
    connection.send(None)
    is_retiring = False
    while not is_retiring:
        seconds, function, arguments = connection.recv()
        began = time.thread_time()
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            result = function(*arguments)
        except Refusal as refusal:
            result = refusal.failure, None
        else:
            result = None, result
        signal.setitimer(signal.ITIMER_PROF, 0)
        is_retiring = _memory_in_use() > RETIRING_BYTES
        connection.send((*result, time.thread_time() - began, is_retiring))


def _memory_in_use() -> int:
    """Reads the current size on Linux, where a new program inherits its parent's peak."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
