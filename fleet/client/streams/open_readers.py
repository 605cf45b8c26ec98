"""The readers that this process has open, for what concerns them all."""

import atexit
import concurrent.futures
import os
import weakref

from fleet.client.backend import Backend
from fleet.client.streams.reader import LEAVE_SECONDS, Reader
from fleet.client.wait_modes import BLOCKING, run_blocking
from fleet.model.current import CurrentJob

# Unlike a WeakSet, this can be listed while other threads change it.
_readers: "weakref.WeakValueDictionary[int, Reader]" = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_readers.clear)


def add(reader: Reader) -> None:
    _readers[id(reader)] = reader


def _all_readers() -> list[Reader]:
    return [reader for reference in _readers.valuerefs() if (reader := reference())]


def is_held_up_by(job: CurrentJob) -> bool:
    """Whether the job runs in a call that its own reader is waiting for, such as `drain` or another job's stream."""
    caller = job.host.caller
    if not job.in_caller or caller.streamed_job == job.id:
        return False
    threads = [reader._thread for reader in _all_readers() if reader.job.id == job.id and not reader._is_complete]
    return bool(threads) if caller.streamed_job else caller.thread in threads


def cancel_open_streams(backend: Backend) -> None:
    """For the end of a test: no job may go on running for a reader."""
    for reader in _all_readers():
        if reader._backend is backend and reader._outcome and not reader._outcome.done():
            reader.owns_job, reader._left = True, None
            run_blocking(reader.leave(BLOCKING))


@atexit.register
def _leave_all() -> None:
    leaving = [reader._start_leaving() for reader in _all_readers()]
    concurrent.futures.wait(filter(None, leaving), LEAVE_SECONDS)
