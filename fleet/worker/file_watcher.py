"""`fleet-worker --reload`: runs the worker as a process of its own, and starts it again after each edit.

The watcher never imports the app, so no mistake in that can end it.
"""

import atexit
import contextlib
import importlib.util
import logging
import math
import os
import select
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet.errors import FleetError
from fleet.executor.child_process import describe_exit
from fleet.util import written_files
from fleet.util.log_events import event
from fleet.worker.autoscaled_supervisor import ControlInbox
from fleet.worker.source_files import SourceFiles
from fleet.worker.worker_process import WorkerProcess

# Changes count as one save until there is a pause of a step, but for no longer than the limit.
_STEP_MS = 50
_SAVE_LIMIT_MS = 400
# A task's own stop_grace may be as long as a deploy allows. Here jobs get this long to unwind.
_UNWIND_SECONDS = 2.0
# How long after the grace a worker may take to put its jobs back and exit, and how long if it has no job yet.
_EXIT_SECONDS = 15.0
_IDLE_EXIT_SECONDS = 3.0


class FileWatcher:
    def __init__(self, command: Sequence[str], files: SourceFiles, grace: float, *, debug: bool) -> None:
        self._command = command
        self._files = files
        self._grace = grace
        self._debug = debug
        self._worker: WorkerProcess | None = None
        self._hurry_at = self._kill_at = math.inf
        # When the last worker ended, by the clock that dates files.
        self._ended_at = math.inf
        # The file in which the worker's processes note what they write.
        self._notes = ""
        self._start_wanted = True
        self._edited: set[Path] = set()
        self._signals = self._signals_seen = 0

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        for paths in self._watch():
            if edited := self._edits(paths):
                self._restart(edited)
            if self._signals > self._signals_seen:
                self._signals_seen = self._signals
                self._stop_worker(now=self._debug or self._signals > 1)
            if self._worker:
                self._follow(self._worker)
            elif self._signals:
                return
            elif self._start_wanted and not edited:
                self._start_worker()

    def _on_signal(self, *_: object) -> None:
        self._signals += 1

    def _watch(self) -> Iterator[set[Path]]:
        """Yields several times a second, with the paths that may have changed."""
        import watchfiles

        changes = watchfiles.watch(
            *self._files.folders,
            watch_filter=None,
            step=_STEP_MS,
            debounce=_SAVE_LIMIT_MS,
            rust_timeout=_STEP_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        try:
            # The watch begins with the first step. Reading the files before that could miss an edit.
            next(changes)
            self._files.read_all()
            event(logging.INFO, "watching", f"watching {', '.join(map(str, self._files.folders))} for edits")
            for batch in changes:
                yield set(filter(self._files.is_followed, (Path(path) for _, path in batch)))
        except (OSError, RuntimeError) as error:
            raise FleetError(f"cannot watch for edits: {error}; WATCHFILES_FORCE_POLLING=1 may help") from None

    def _edits(self, paths: set[Path]) -> set[Path]:
        edited = self._files.changed(paths)
        if not self._worker:
            # What it lacked may not be in a source file, so any save of one is worth another try.
            edited |= {file for path in paths for file in self._files.at(path) if _changed_at(file) > self._ended_at}
        if edited and self._worker:
            written = set(map(Path, written_files.read(self._notes)))
            edited = {file for file in edited if written.isdisjoint([file.resolve(), *file.resolve().parents])}
        return edited

    def _restart(self, edited: set[Path]) -> None:
        if not self._start_wanted and not self._signals:
            names = os.path.relpath(min(edited)) + (f" and {len(edited) - 1} more" if len(edited) > 1 else "")
            event(logging.INFO, "reloading", f"{names} changed, so the worker restarts")
            self._stop_worker(now=False)
        self._start_wanted = True
        self._edited |= edited

    def _start_worker(self) -> None:
        # Python trusts cached bytecode if the source has the same size and was changed in the same second.
        for file in self._edited:
            with contextlib.suppress(OSError):
                os.remove(importlib.util.cache_from_source(str(file)))
        descriptor, self._notes = tempfile.mkstemp(prefix="fleet-written-")
        os.close(descriptor)
        os.environ[written_files.VARIABLE] = self._notes
        self._worker = WorkerProcess(self._command, None, keeps_stdin=self._debug)
        self._start_wanted, self._edited = False, set()
        self._hurry_at = self._kill_at = math.inf

    def _stop_worker(self, *, now: bool) -> None:
        if worker := self._worker:
            worker.stop(now=now)
            if worker.report is None:
                self._kill_at = min(self._kill_at, time.monotonic() + self._grace + _IDLE_EXIT_SECONDS)
            # A developer may stay in the debugger for as long as it takes.
            elif now or not self._debug:
                grace_ends = time.monotonic() + (0 if now else self._grace)
                self._hurry_at = min(self._hurry_at, grace_ends + _UNWIND_SECONDS)
                self._kill_at = min(self._kill_at, grace_ends + _EXIT_SECONDS)

    def _follow(self, worker: WorkerProcess) -> None:
        if (status := worker.poll()) is None:
            if time.monotonic() >= self._kill_at:
                worker.kill()
            elif time.monotonic() >= self._hurry_at:
                worker.stop(now=True)
            return
        # Importing the app may have started programs, which would pile up with every restart.
        with contextlib.suppress(OSError):
            os.killpg(worker.pid, signal.SIGKILL)
        # The events for the last files that it wrote may be yet to come.
        self._files.changed(filter(self._files.is_followed, map(Path, written_files.read(self._notes))))
        Path(self._notes).unlink(missing_ok=True)
        self._worker, self._ended_at = None, time.time()
        if not self._start_wanted and not self._signals:
            message = f"the worker {describe_exit(status)}; save a file to start it again"
            event(logging.ERROR if status else logging.INFO, "reload_waiting", message)


def _changed_at(file: Path) -> float:
    with contextlib.suppress(OSError):
        return file.stat().st_mtime
    return 0


@contextlib.contextmanager
def watched(inbox: ControlInbox) -> Iterator[None]:
    """Surrounds the whole life of a worker that a watcher has started."""
    written_files.start_noting()

    def end_all() -> None:
        Path(os.environ[written_files.VARIABLE]).unlink(missing_ok=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    def clean_up_if_orphaned() -> None:
        hang_up = select.poll()
        hang_up.register(inbox.control_channel.end, select.POLLHUP)
        if hang_up.poll(0):
            end_all()

    # As the first to be registered, it runs after the app's own exit handlers.
    atexit.register(clean_up_if_orphaned)
    try:
        yield
    finally:
        # A thread of the app's that never ends would keep this process alive.
        timer = threading.Timer(_IDLE_EXIT_SECONDS, end_all)
        timer.daemon = True
        timer.start()
