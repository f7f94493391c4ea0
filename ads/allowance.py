"""Bounds how many requests of one kind each service may have open in this process."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ads.model.errors import Error, Refusal
from ads.model.limits import MIB

BODY_BYTES = 16 * MIB


class Allowance:
    def __init__(self, most: int, what: str, error: Error) -> None:
        self._most, self._what, self._error = most, what, error
        self._counts: Counter[str] = Counter()
        self._sizes: Counter[str] = Counter()

    @contextmanager
    def hold(self, service: str, body_bytes: int = 0) -> Iterator[None]:
        if self._counts[service] >= self._most:
            raise Refusal(self._error, f"a service has at most {self._most:,} {self._what} on one worker")
        if self._sizes[service] >= BODY_BYTES:
            raise Refusal(self._error, f"a service's {self._what} hold at most {BODY_BYTES // MIB} MiB on one worker")
        self._counts[service] += 1
        self._sizes[service] += body_bytes
        try:
            yield
        finally:
            self._counts[service] -= 1
            self._sizes[service] -= body_bytes
            if not self._counts[service]:
                del self._counts[service], self._sizes[service]
