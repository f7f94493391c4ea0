"""Tells a primary that has been replaced from one that was restored on purpose. Both are on an older timeline.

A primary counts as replaced while another host's last answer had a newer timeline, also if that host is down
now. It counts as restored, and the other hosts' past is forgotten, if its WAL is shorter than it was once seen to be.
The answers are kept in a file, so that they outlast a restart of ADS.
"""

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from plugdb import Misconfigured
from plugdb.plugins.postgresql.sessions import Status

log = logging.getLogger(__name__)


class Progress(msgspec.Struct, frozen=True):
    system: int
    timeline: int
    position: int


class Timelines:
    def __init__(self, hosts: Sequence[str], data_dir: Path) -> None:
        digest = hashlib.sha256(",".join(sorted(hosts)).encode()).hexdigest()[:16]
        self._file = data_dir / f"postgresql-{digest}.json" if len(hosts) > 1 else None
        self._seen: dict[str, Progress] = {}
        if self._file and self._file.exists():
            try:
                self._seen = msgspec.json.decode(self._file.read_bytes(), type=dict[str, Progress])
            except (OSError, msgspec.DecodeError) as error:
                raise Misconfigured(f"cannot read {self._file}: {error}; mend or delete it") from error

    def record(self, answers: Mapping[str, Status]) -> None:
        before = self._timelines()
        if any(self._went_back(host, status) for host, status in answers.items()):
            self._seen.clear()
        for host, status in answers.items():
            self._seen[host] = Progress(status.system, status.timeline, status.position)
        if self._file and self._timelines() != before:
            self._save(self._file)

    def host_ahead_of(self, status: Status) -> str | None:
        for host, seen in self._seen.items():
            if seen.system == status.system and seen.timeline > status.timeline:
                return host
        return None

    def _went_back(self, host: str, status: Status) -> bool:
        seen = self._seen.get(host)
        if not seen or status.is_standby or seen.system != status.system:
            return False
        return (status.timeline, status.position) < (seen.timeline, seen.position)

    def _timelines(self) -> dict[str, tuple[int, int]]:
        return {host: (seen.system, seen.timeline) for host, seen in self._seen.items()}

    def _save(self, file: Path) -> None:
        draft = file.with_suffix(f".{os.getpid()}")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as output:
                output.write(msgspec.json.encode(self._seen))
                output.flush()
                os.fsync(output.fileno())
            draft.replace(file)
        except OSError as error:
            log.warning("cannot record which PostgreSQL host has the newest timeline: %s", error)
