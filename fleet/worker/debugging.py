"""`fleet-worker --debug`: runs jobs one at a time on the main thread, where a debugger has the terminal.

They run as they do for `run_one`, so the background loop renews their leases, and no timeout can stop them.
"""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import math
import signal
import sys
import threading
import time
import traceback
from bdb import BdbQuit
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from types import FrameType

from fleet.client.backend import Backend
from fleet.client.schedules import fire_all_due
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.errors import AccessDenied, Unavailable, UnsafeServer
from fleet.executor import if_django, loading
from fleet.executor.callbacks import call_safely
from fleet.executor.inline import call_start_hook
from fleet.inline.caller_job import CallerJob
from fleet.inline.drain import run_next
from fleet.inline.inline_runner import RunResult
from fleet.inline.waiting import RunWhileWaiting
from fleet.model.current import CurrentJob
from fleet.model.definitions import ChildHook, ProfileDef, TaskDef
from fleet.util.log_events import event
from fleet.worker.autoscaled_supervisor import ControlInbox
from fleet.worker.control_channel import ControlMessage, WorkerStatus
from fleet.worker.options import WorkerOptions

_POLL_SECONDS = 0.1
_SCHEDULE_SECONDS = 0.5


class DebugWorker(RunWhileWaiting):
    """It is also the app's environment, so that a job which waits for another runs that one meanwhile."""

    def __init__(
        self,
        backend: Backend,
        profiles: Sequence[ProfileDef],
        domain: str,
        options: WorkerOptions,
        inbox: ControlInbox | None,
    ) -> None:
        super().__init__()
        self._backend = backend
        self._profiles = profiles
        self._domain = domain
        self._options = options
        self._inbox = inbox
        # All coroutines share one loop, as they do in a child, so they can use what on_child_start has opened.
        factories = (profile.settings.loop_factory for profile in profiles)
        self._runner = asyncio.Runner(loop_factory=next(filter(None, factories), None))
        self._loop = self._runner.get_loop()
        self._declared = False
        self._fire_at = 0.0
        # When the running job is interrupted. Once it is set, no other is claimed.
        self._stop_by = math.inf
        self._ended = threading.Event()

    def serve(self) -> None:
        self._backend.environment = self
        self._backend.registry.job_hooks.append(_stop_on_quit)
        self._handle_signals()
        threading.Thread(target=self._follow_stop_requests, name="fleet-debug", daemon=True).start()
        names = ", ".join(profile.name for profile in self._profiles)
        message = f"this process serves {names} from {self._backend.address}, one job at a time and with no timeouts"
        with self._runner:
            with contextlib.suppress(KeyboardInterrupt, BdbQuit):
                for hook in _distinct(profile.start_hooks for profile in self._profiles):
                    loading.child_hooks.add(loading.hook_key(hook))
                    self._finish(call_start_hook(hook))
                if_django.close_connections()
                event(logging.INFO, "worker_started", message)
                self._run_jobs()
            self._ended.set()
            # An interrupt that came while the loop was waiting has left the job's coroutine pending.
            for task in asyncio.all_tasks(self._loop):
                task.cancel()
            for hook in _distinct(profile.stop_hooks for profile in self._profiles):
                call_safely("on_child_stop", lambda hook: self._finish(hook()), hook)
        event(logging.INFO, "worker_stopped", "the worker has stopped")

    def _finish(self, result: object) -> None:
        if inspect.iscoroutine(result):
            self._runner.run(result)

    def _run_jobs(self) -> None:
        was_down = False
        while self._stop_by == math.inf:
            try:
                ran, was_down = self._run_round(), False
            except Unavailable as error:
                if self._options.burst or isinstance(error, AccessDenied | UnsafeServer):
                    raise
                if not was_down:
                    event(logging.WARNING, "redis_unavailable", f"{error}; trying again")
                ran, was_down = False, True
            if not ran and self._options.burst:
                return
            if not ran:
                self._runner.run(asyncio.sleep(_POLL_SECONDS))

    def _run_round(self) -> bool:
        """Runs one job of each profile that has one, and returns whether any had."""
        backend, ran = self._backend, False
        for profile in () if self._declared else self._profiles:
            backend.run(backend.declare(profile, "worker"))
        self._declared = True
        if time.monotonic() >= self._fire_at:
            backend.run(fire_all_due(backend))
            self._fire_at = time.monotonic() + _SCHEDULE_SECONDS
        for profile in self._profiles:
            if profile.tasks and self._stop_by == math.inf:
                try:
                    job = run_blocking(run_next(BLOCKING, backend, profile, self._domain, partial(self.run, BLOCKING)))
                except SystemExit:  # a task has called sys.exit(), which counts as a crash of its job
                    job, ran = None, True
                ran = ran or job is not None
                # After `continue`, pdb keeps Ctrl-C for itself.
                self._handle_signals()
        return ran

    # How jobs run; see RunWhileWaiting

    async def queues(self, waits: WaitMode, backend: Backend) -> list[tuple[ProfileDef, str]]:
        return [(profile, self._domain) for profile in self._profiles]

    def needs_child(self, task: TaskDef, deadline: object = None) -> bool:
        return False

    async def run(self, waits: WaitMode, job: CallerJob, task: TaskDef) -> RunResult:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and not self._loop.is_running() and task.is_async:
            return self._runner.run(job.run(AWAITING), context=contextvars.copy_context())
        return await job.run(waits)

    # Stopping

    def _handle_signals(self) -> None:
        # With Python's own handler, asyncio would turn a Ctrl-C at the debugger's prompt into a cancellation.
        signal.signal(signal.SIGINT, lambda number, frame: signal.default_int_handler(number, frame))
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        if self._stop_by == math.inf:
            self._stop_by = time.monotonic() + self._options.grace
        elif not self._ended.is_set():
            self._ended.set()
            # The debugger's prompt would swallow a KeyboardInterrupt.
            raise BdbQuit if _in_debugger(traceback.walk_stack(frame)) else KeyboardInterrupt

    def _follow_stop_requests(self) -> None:
        """Interrupts the job when its grace is over. After an edit, the grace starts when the debugger is left."""
        main, grace, inbox = threading.main_thread().ident or 0, self._options.grace, self._inbox
        after_edit = False
        if inbox:
            inbox.control_channel.send(WorkerStatus(0, False))
        while not self._ended.wait(_POLL_SECONDS):
            if inbox and (messages := inbox.take()):
                after_edit = messages[-1] is ControlMessage.STOP and not inbox.control_channel.closed
                self._stop_by = min(self._stop_by, time.monotonic() + (grace if after_edit else 0))
            if after_edit and _in_debugger(traceback.walk_stack(sys._current_frames()[main])):
                self._stop_by = time.monotonic() + grace
            elif time.monotonic() >= self._stop_by:
                signal.pthread_kill(main, signal.SIGTERM)


def _distinct(hooks: Iterable[list[ChildHook]]) -> Iterable[ChildHook]:
    """Every profile has the app's hooks among its own."""
    return {loading.hook_key(hook): hook for hook in chain.from_iterable(hooks)}.values()


def _in_debugger(frames: Iterable[tuple[FrameType, int]]) -> bool:
    return any(frame.f_globals.get("__name__") in ("bdb", "pdb") for frame, _ in frames)


def _stop_on_quit(job: CurrentJob) -> Iterator[None]:
    """Makes the debugger's `quit` act as Ctrl-C does: the job goes back to the queue, and the worker stops."""
    try:
        yield
    except (BdbQuit, SystemExit) as error:
        # From Python 3.14 on, pdb quits with sys.exit().
        if isinstance(error, BdbQuit) or _in_debugger(traceback.walk_tb(error.__traceback__)):
            raise KeyboardInterrupt from None
        raise
