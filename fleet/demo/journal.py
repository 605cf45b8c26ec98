"""The record that the jobs keep of themselves, apart from Redis. Every figure comes from it.

It is one file of JSON lines. Each is appended in one write, so lines from different processes do not
mix, and a killed job loses none. Times are from the host's monotonic clock, which processes share.
"""

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class Recorder:
    """Writes for one attempt at one job."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._id = uuid.uuid4().hex

    def note(self, event: str, **details: object) -> None:
        line = json.dumps([self._id, event, time.monotonic(), details])
        os.write(self._descriptor, f"{line}\n".encode())


@contextmanager
def recording(path: Path, profile: str, job: int, worker: str, submitted: float) -> Iterator[Recorder]:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    try:
        recorder = Recorder(descriptor)
        recorder.note("start", profile=profile, job=job, worker=worker, pid=os.getpid(), submitted=submitted)
        yield recorder
        recorder.note("finish")
    finally:
        os.close(descriptor)


@dataclass
class Attempt:
    profile: str
    job: int
    worker: str
    pid: int
    submitted: float
    started: float
    last_seen: float
    file: int | None = None
    holding: bool = False
    finished: bool = False


@dataclass(frozen=True)
class Packed:
    """What became of one file."""

    number: int
    skipped: str = ""
    size: int = 0
    packed_size: int = 0
    checksum: str = ""
    unpacked_checksum: str = ""

    @property
    def verified(self) -> bool:
        return not self.skipped and self.checksum == self.unpacked_checksum


class Journal:
    """Reads the record as it grows."""

    def __init__(self, path: Path) -> None:
        self.files: dict[int, Packed] = {}
        self._attempts: dict[str, Attempt] = {}
        self._path = path
        self._offset = 0

    def attempts(self, profile: str | None = None) -> list[Attempt]:
        return [attempt for attempt in self._attempts.values() if profile in (None, attempt.profile)]

    def catch_up(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            *lines, unfinished = file.read().split(b"\n")
            self._offset = file.tell() - len(unfinished)
        for line in lines:
            self._apply(*json.loads(line))

    def _apply(self, attempt_id: str, event: str, at: float, details: dict[str, Any]) -> None:
        if event == "start":
            self._attempts[attempt_id] = Attempt(**details, started=at, last_seen=at)
        attempt = self._attempts[attempt_id]
        attempt.last_seen = at
        match event:
            case "open":
                attempt.file = details["number"]
            case "packed":
                self.files[details["number"]] = Packed(**details)
            case "hold":
                attempt.holding = True
            case "finish":
                attempt.finished = True
