"""How many connections a process can hold, and still open the files and connections that it needs itself."""

import sys
from contextlib import suppress

if sys.platform != "win32":
    import resource

MOST_FILES = 65_536
"""The soft limit is raised no further, since each connection also takes memory."""
MACOS_FILES = 10_240
"""macOS reports no hard limit, but may refuse more than this."""
LEAST_RESERVE = 128


def raise_file_limit() -> None:
    if sys.platform != "win32":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (MACOS_FILES, MOST_FILES):
            if 0 <= soft < (allowed := wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)):
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def most_connections() -> int:
    """A quarter of the limit is kept for backends, files and posts to listeners."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] if sys.platform != "win32" else -1
    files = files if files > 0 else MOST_FILES
    return max(files - max(files // 4, LEAST_RESERVE), files // 4)
