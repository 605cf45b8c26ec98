"""Runs tasks' on_error hooks in a child of their own, where nothing that they do can touch a job."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Iterable

from fleet.executor import messages
from fleet.executor.child_process import AppSpec, ChildProcess
from fleet.executor.failures import local_codec
from fleet.model.definitions import TaskDef
from fleet.model.records import JobInfo
from fleet.util.log_events import event

_AT_ONCE = 32
_BACKLOG_BYTES = 32 * 1024 * 1024
_HOOK_SECONDS = 30


class ErrorHooks:
    """The calls for one profile. The child starts with the first call, and is replaced if a hook hangs."""

    def __init__(self, app_spec: AppSpec, profile: str) -> None:
        self._app_spec = app_spec
        self._profile = profile
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._dropping = False
        self._running: dict[bytes, asyncio.TimerHandle] = {}
        self._numbers = itertools.count()
        self._child: ChildProcess | None = None
        self._ready = False
        self._retiring = False

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._running

    @property
    def behind(self) -> bool:
        """Whether many calls wait here. Expired jobs should then stay in Redis, where their calls cannot be dropped."""
        return self._waiting_bytes > _BACKLOG_BYTES / 32

    @property
    def gone(self) -> bool:
        return self._child is None

    def call(self, task: TaskDef, copy: bytes, info: JobInfo) -> None:
        if self._waiting_bytes > _BACKLOG_BYTES:
            if not self._dropping:
                self._warn("are far behind, so calls are being dropped")
            self._dropping = True
            return
        self._waiting.append(local_codec.encode([copy, info], "a failure"))
        self._waiting_bytes += len(self._waiting[-1])
        self._advance()

    def replace_child(self) -> None:
        """The code has changed, so later calls go to a new child."""
        self._retiring = self._ready
        self._advance()

    def close(self) -> None:
        self._drop_waiting()
        if self._child:
            self._child.kill()

    def _warn(self, what: str) -> None:
        event(logging.WARNING, "on_error_trouble", f"the on_error hooks of profile {self._profile} {what}")

    def _drop_waiting(self) -> None:
        self._waiting.clear()
        self._waiting_bytes = 0

    def _advance(self) -> None:
        """Ends or starts the child as needed, and sends it the calls that it can take."""
        if self._retiring and self._child and not self._running:
            self._child.kill()
        if self._waiting and not self._child:
            try:
                self._child = ChildProcess(
                    self._app_spec, self._profile, messages.ERROR_HOOKS, self._on_reports, self._on_gone
                )
            except OSError as error:
                self._on_gone(f"could not start: {error}")
        while self._child and self._ready and not self._retiring and self._waiting and len(self._running) < _AT_ONCE:
            number, call = b"%d" % next(self._numbers), self._waiting.popleft()
            self._waiting_bytes -= len(call)
            self._running[number] = asyncio.get_running_loop().call_later(_HOOK_SECONDS, self._overdue, number)
            self._child.send([messages.instruction(messages.ON_ERROR, number, payload=call)])
        self._dropping = self._dropping and bool(self._waiting)

    def _overdue(self, number: bytes) -> None:
        if not self._retiring:
            self._warn(f"hung for {_HOOK_SECONDS}s, so their process is replaced")
        del self._running[number]
        self._retiring = True
        self._advance()

    def _on_reports(self, reports: Iterable[messages.Report]) -> None:
        for kind, number, *_ in reports:
            self._ready = self._ready or kind == messages.READY
            self._retiring = self._retiring or kind == messages.CLOSED
            if timer := self._running.pop(number, None):
                timer.cancel()
        self._advance()

    def _on_gone(self, cause: str) -> None:
        if self._running or (not self._ready and self._waiting):
            self._warn(f"lost their process, which {cause}")
        if not self._ready:
            self._drop_waiting()
        for timer in self._running.values():
            timer.cancel()
        self._running.clear()
        self._child, self._ready, self._retiring = None, False, False
        self._advance()
