"""Tells the log, the app's listeners and a task's on_error what happens to jobs."""

import logging
import os
import re
from collections.abc import Callable

from fleet.executor.callbacks import Callbacks
from fleet.model.definitions import Listeners, TaskDef
from fleet.model.records import JobInfo
from fleet.store import formats
from fleet.store.formats import Claim
from fleet.util.log_events import event, log

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_LIBRARY = re.compile(r"/lib(?:64)?/python3|/dist-packages/")

# Given the task, a copy of its exception (see failures.py), and the job.
ErrorHook = Callable[[TaskDef, bytes, JobInfo], None]


class Audience:
    """The listeners, each with its own line of events, in order."""

    def __init__(self, listeners: Listeners) -> None:
        self.listeners = listeners
        self._lines: dict[int, Callbacks] = {}

    @property
    def caught_up(self) -> bool:
        return not any(line.unfinished for line in list(self._lines.values()))

    def tell(self, name: str, info: JobInfo) -> None:
        for listener in self.listeners.get(name, ()):
            # Bound methods are made anew on each access, so they are told apart by their object.
            owner = id(getattr(listener, "__self__", listener))
            if owner not in self._lines:
                self._lines[owner] = Callbacks(f"listener {getattr(listener, '__name__', listener)}", threads=1)
            self._lines[owner].call(listener, info)


class EventEmitter:
    def __init__(self, profile: str, audience: Audience, on_error: ErrorHook) -> None:
        self.profile = profile
        self.audience = audience
        self._on_error = on_error

    def log(self, level: int, name: str, claim: Claim, what: str, **fields: object) -> None:
        if level >= log.getEffectiveLevel():
            job, task = formats.job_id(self.profile, claim.id.decode()), claim.task.decode()
            event(level, name, f"job {job} ({task}) {what}", profile=self.profile, task=task, job=job, **fields)

    def attempt_failed(self, task: TaskDef, claim: Claim, info: JobInfo, copy: bytes, sequel: str = "") -> None:
        error = info.error
        assert error
        frames = _FRAME.findall(error.traceback)
        # The innermost frame of the user's own says more than one deep inside a library.
        own = [frame for frame in frames if not _LIBRARY.search(frame[0])] or frames
        where = f" (at {os.path.basename(own[-1][0])}:{own[-1][1]})" if own else ""
        what = f"{info.state if info.state.ended else 'failed'}: {error.type}: {error.message[:500]}{where}{sequel}"
        level, name = (logging.ERROR, f"job_{info.state}") if info.state.ended else (logging.WARNING, "job_retried")
        self.log(level, name, claim, what, error=error.type, traceback=error.traceback)
        if task.settings.on_error:
            self._on_error(task, copy, info)
