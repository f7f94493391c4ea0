"""The audit record: each admin change and each refusal, as JSON lines in a file that the workers share."""

import logging
import os
import time
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ads.observe.acts import Act

log = logging.getLogger(__name__)

FILE_NAME = "audit.log"
BURST = 1000
"""So many refusals of one caller are written at once, and then one a second, so a flood cannot fill the disk."""


class Audit:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / FILE_NAME
        self._busy_until: dict[str | None, float] = {}
        self._left_out: dict[str | None, int] = {}

    def record(self, act: Act, address: str | None) -> None:
        fields = {"time": datetime.now(UTC), "address": address, **msgspec.to_builtins(act)}
        if act.result not in ("ok", "OutcomeUnknown"):
            now = time.monotonic()
            busy_until = max(self._busy_until.get(act.caller, now), now) + 1
            if busy_until > now + BURST:
                self._left_out[act.caller] = self._left_out.get(act.caller, 0) + 1
                return
            self._busy_until[act.caller] = busy_until
            if count := self._left_out.pop(act.caller, 0):
                fields["refusals-left-out"] = count
        try:
            # Opened each time, so that the file can be rotated by renaming it.
            with open(self._path, "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(msgspec.json.encode(fields) + b"\n")
        except OSError as error:
            log.error("cannot write the audit record: %s", error.strerror, extra={"fields": {"audit": fields}})
