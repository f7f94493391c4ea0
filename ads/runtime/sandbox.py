"""Makes blocking calls in sandbox processes, which start when they are first needed."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Pipe
from typing import Any, TypeVar

from ads.model.errors import Error, Refusal

T = TypeVar("T")

PROCESSES = 2
PATIENCE_SECONDS = 60
"""This timeout catches a process that gets no processor time, and so never reaches its own limit."""


class TooCostly(Refusal):
    def __init__(self) -> None:
        super().__init__(Error.LimitExceeded, "this takes more time or memory to compute than one request may use")


class _Process:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # The search path is passed on, since the program that embeds ADS may have changed it.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ads.runtime.sandbox_process", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: object) -> None:
        self._connection.send(message)

    def receive(self) -> Any:
        if not self._connection.poll(PATIENCE_SECONDS):
            raise TimeoutError
        return self._connection.recv()

    def end(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


_threads = ThreadPoolExecutor(PROCESSES, "sandbox")
_idle: list[_Process] = []
_idle_lock = threading.Lock()


def call(seconds: float, function: Callable[..., T], arguments: tuple[Any, ...]) -> tuple[T, float]:
    """Returns the result and the processor time that it took. `function` must be importable."""
    return _threads.submit(_call, seconds, function, arguments).result()


def _call(seconds: float, function: Callable[..., T], arguments: tuple[Any, ...]) -> tuple[T, float]:
    process = _ready_process()
    try:
        process.send((seconds, function, arguments))
        failure, result, used, is_retiring = process.receive()
    except (EOFError, OSError):
        process.end()
        raise TooCostly from None
    if is_retiring:
        process.end()
    else:
        with _idle_lock:
            _idle.append(process)
    if failure:
        raise Refusal(failure.error, failure.message)
    return result, used


def _ready_process() -> _Process:
    with _idle_lock:
        while _idle:
            if (idle := _idle.pop()).is_alive():
                return idle
            idle.end()
    process = None
    try:
        process = _Process()
        process.receive()
    except (EOFError, OSError) as error:
        if process:
            process.end()
        message = f"ADS could not start the process that checks documents ({error!r}); it is safe to retry"
        raise Refusal(Error.Unavailable, message) from error
    return process
