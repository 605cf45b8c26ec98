"""What producers and jobs write down: one append-only file for each profile, shared by every process.

Appends are atomic, so the order of a file is an order in which things really happened. An attempt writes
only while it is alive, so two attempts whose records interleave did run at once, whatever any clock says.
"""

import os
import struct
import time
import zlib
from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

# 32 bytes, so that no record straddles a page, where SIGKILL could cut a write short.
_LAYOUT = struct.Struct("<BBHIIIqd")


class Kind(IntEnum):
    # By attempts, which `token` names. `worker` is the process that holds the lease.
    START = 1  # job `number`, under `key`; `extra` is a digest of the job's id, and `detail` its weight if it has one
    HOLD = 2  # a slot() holder has its slot; `detail` is as for START
    ALIVE = 3
    END = 4  # `detail` is an Ending
    ITEM = 5  # after a window's START: item `number`, of `extra` in all; `detail` is 1 for overlap
    DAMAGED = 11  # job or item `number` is not what was sent; or, by a producer, its result
    COST = 15  # with a START or a HOLD: it is expected to cost `extra` of the quota in place `detail`
    SPENT = 16  # it is about to report that it has spent `extra` of that quota
    BATCH = 19  # the next `extra` STARTs share one slot
    RESUME = 20  # as START, for a job whose batch was split, and that is called again under the same lease
    INHERITED = 21  # it has found another job's context variable or header
    SAVED = 22  # Redis has its checkpoint after step `extra`
    RESTORED = 23  # it goes on from the checkpoint after step `extra`
    ABANDONED = 24  # it is about to end its process, while it holds slot `token`
    # By workers.
    RESERVED = 13  # lease `token` came with no slot
    CORRECTING = 17  # a request that corrects costs is about to be sent; `extra` is a digest of its name
    CORRECTED = 18  # Redis has answered that request
    # By producers and callers.
    DUE = 6  # job `number` is about to be submitted with a delay of `extra` ms
    ACCEPTED = 7  # `extra` is a digest of the job's id, and `detail` is 1 if its outcome will be read
    CANCEL = 8  # it is about to be cancelled
    OUTCOME = 9  # `detail` is an Outcome, and `token` names the attempt whose value or error came back
    ADDED = 10  # window `key` has accepted `number` items so far
    REFUSED = 12  # a submit was refused for lack of memory
    SHED = 14  # flow `number` was refused, since a queue was full
    MAY_EXPIRE = 25  # job `number` is about to be submitted with a short deadline
    DISPATCHED = 26  # it ran in its caller
    READ = 27  # its stream gave the item at position `extra` of attempt `token`
    READ_ALL = 28  # its stream, which should have `extra` items, came to its end
    BROKEN = 29  # its stream raised StreamBroken


class Ending(IntEnum):
    INTERRUPTED = 0
    RETURNED = 1
    ABORTED = 2


class Outcome(IntEnum):
    SUCCEEDED = 1
    FAILED = 2
    EXPIRED = 3
    CANCELLED = 4
    NOT_FOUND = 5
    VALUE_GONE = 6
    CRASHED = 7


class Record(NamedTuple):
    kind: int
    detail: int = 0
    key: int = 0
    """0 for none."""
    worker: int = 0
    number: int = 0
    extra: int = 0
    token: int = 0
    time: float = 0
    """On the machine's monotonic clock, which no fault changes."""

    @property
    def weight(self) -> int:
        return self.detail or 1

    def packed(self) -> bytes:
        return _LAYOUT.pack(*self)


def digest(job_id: str) -> int:
    return zlib.crc32(job_id.encode())


def path_of(folder: Path, profile: str) -> Path:
    return folder / f"{profile}.records"


class Journal:
    def __init__(self, path: Path, worker: int) -> None:
        self.path = path
        self.worker = worker
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

    def pack(
        self, kind: Kind, *, detail: int = 0, key: int = 0, number: int = 0, extra: int = 0, token: int = 0
    ) -> bytes:
        return _LAYOUT.pack(kind, detail, key, self.worker, number, extra, token, time.monotonic())

    def pack_costs(self, token: int, costs: Iterable[int]) -> list[bytes]:
        """Takes an amount for each of the profile's quotas."""
        return [self.pack(Kind.COST, detail=place, extra=cost, token=token) for place, cost in enumerate(costs)]

    def write(self, *packed: bytes) -> None:
        data = b"".join(packed)
        if os.write(self._file, data) != len(data):
            raise OSError(f"the disk of {self.path} is full")

    def note(self, kind: Kind, **fields: int) -> None:
        self.write(self.pack(kind, **fields))


def read(path: Path, *, last: int | None = None) -> Iterator[Record]:
    """Every record, or only the `last` so many. It holds 2 MiB at a time."""
    if not path.exists():
        return
    with path.open("rb") as file:
        count = path.stat().st_size // _LAYOUT.size
        first = 0 if last is None else max(0, count - last)
        file.seek(first * _LAYOUT.size)
        for start in range(first, count, 65536):
            yield from map(Record._make, _LAYOUT.iter_unpack(file.read(min(65536, count - start) * _LAYOUT.size)))
