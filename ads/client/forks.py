"""Keep a forked process away from its parent's connections, and from locks that the parent's threads held."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_forks = 0
_inode_by_socket: dict[int, int] = {}


def this_process() -> tuple[int, int]:
    """Identify this process. The count of forks tells it from an ancestor that had the same id."""
    return os.getpid(), _forks


class PerProcess(Generic[T]):
    """Each process makes its own value. An inherited value is kept alive, but never used."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[tuple[int, int], T] = {}

    def get(self) -> T:
        try:
            return self._values[this_process()]
        except KeyError:
            return self._values.setdefault(this_process(), self._make())

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._make,)


def keep_from_children(socket_descriptor: int) -> None:
    """Keep a socket from forked children, whose copies would make ADS go on serving an abandoned watch or take."""
    if hasattr(os, "fork") and (inode := os.fstat(socket_descriptor).st_ino):
        _inode_by_socket[socket_descriptor] = inode


def _after_fork() -> None:
    """Point the inherited sockets at the null device. Closing them would free numbers that objects still hold."""
    global _forks
    _forks += 1
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor, inode in _inode_by_socket.items():
        with suppress(OSError):
            if _is_socket(descriptor, inode):
                os.dup2(null, descriptor, inheritable=False)
    _inode_by_socket.clear()
    os.close(null)


def _is_socket(descriptor: int, inode: int) -> bool:
    """Tell whether the descriptor is still that socket, since its number is reused once it is closed."""
    status = os.fstat(descriptor)
    return stat.S_ISSOCK(status.st_mode) and status.st_ino == inode


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_after_fork)
