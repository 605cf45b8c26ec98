"""The executor that runs a job in its caller: on the caller's thread or event loop, and in no child.

The caller starts the job without waiting for the engine, which runs on another thread. So this executor has two
halves. An `InlineCall` runs the job in the caller, and posts what happens to the `InlineExecutor` on the engine's loop.
"""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any

from fleet.errors import Stopped
from fleet.executor import if_django
from fleet.executor.attempts import Attempts, Programs
from fleet.executor.base import ExecutorOwner, JobExecutor, JobSpec, StopReason
from fleet.executor.messages import BODY, KIND, REFUSED, RUN, Instruction, Report
from fleet.model.current import Caller, CurrentJob, current_job, streamed_job
from fleet.model.definitions import ChildHook, ProfileDef

# The context variables that each on_child_start hook has set, by the hook's id.
_set_by_hook: dict[int, dict[contextvars.ContextVar[Any], object]] = {}


class InlineExecutor(JobExecutor):
    """Nothing can stop code that runs in its caller, so a job that needs a timeout or a deadline must go to a child."""

    def __init__(self, owner: ExecutorOwner) -> None:
        self._owner = owner
        # The running jobs by token, each with the reason to discard its outcome, if there is one.
        self._jobs: dict[bytes, StopReason | None] = {}
        self._calls: dict[bytes, Attempts] = {}

    @property
    def busy(self) -> int:
        return len(self._jobs)

    def capacity(self, wanted: int) -> int:
        return wanted

    def prepare_for(self, jobs: int) -> None:
        pass

    def start(self, jobs: Sequence[JobSpec], deadlines: Mapping[bytes, float]) -> None:
        assert not deadlines, "a job in its caller cannot be stopped at a deadline"
        tokens = [spec.token for spec in jobs]
        self._jobs.update(dict.fromkeys(tokens))
        self._owner.started(tokens)

    def stop(self, token: bytes, reason: StopReason) -> None:
        """The job runs to its end, or to its next checkpoint, and then counts as stopped."""
        if token in self._jobs:
            self._jobs[token] = self._jobs[token] or reason
        if call := self._calls.get(token):
            call.note_stop(token, reason.value)

    def follow(self, token: bytes, call: Attempts) -> None:
        """From now on the call hears if its job is stopped."""
        if token in self._jobs:
            self._calls[token] = call

    def interrupt(self, tokens: Iterable[bytes]) -> None:
        """The jobs run to their end, and their outcomes stand."""

    def put_back(self, tokens: Iterable[bytes], *, isolate: bool) -> None:
        """Takes jobs of a batch whose caller was interrupted."""
        for token in [token for token in tokens if token in self._jobs]:
            del self._jobs[token]
            self._owner.interrupted(token, isolate=isolate)
        self._owner.changed()

    def progressed(self, token: bytes, progress: bytes) -> None:
        if token in self._jobs:
            self._owner.progressed(token, progress)

    def ended(self, token: bytes, report: Report | None, error: BaseException | None, *, callers_own: bool) -> None:
        """With no report, the caller was interrupted. Only the first call for a job counts."""
        if token not in self._jobs:
            return
        self._calls.pop(token, None)
        if reason := self._jobs.pop(token):
            self._owner.stopped(token, reason)
        elif report and report[KIND] == REFUSED:
            self._owner.refused(token, report[BODY], "")
        elif report:
            self._owner.finished(token, report)
        elif isinstance(error, SystemExit):
            self._owner.crashed(token, "was told to exit")
        elif error and callers_own and not isinstance(error, Stopped):
            self._owner.stopped(token, StopReason.ABANDONED)
        else:
            self._owner.interrupted(token)
        self._owner.changed()


# Has an action done on the executor's loop. It may be called from any thread, and keeps the order of its calls.
Post = Callable[[Callable[[InlineExecutor], None]], None]


class JobThread:
    """The thread of a job whose caller awaits it. In a busy pool, the job would wait while it holds a slot."""

    def __init__(self) -> None:
        # `setdefault` decides whether the work runs in one step, which no other thread and no interrupt can split.
        self._runs: dict[None, bool] = {}

    def start(self, work: Callable[[], None]) -> None:
        def run() -> None:
            if self._runs.setdefault(None, True):
                work()

        threading.Thread(target=contextvars.copy_context().run, args=(run,), name="fleet-job").start()

    def withdraw(self) -> bool:
        """Keeps the work from ever running. False if it has begun, as it may have though `start` was interrupted."""
        return not self._runs.setdefault(None, False)


class InlineCall(Attempts):
    """One job in its caller. Make it before the executor is given the job, whose payload is dropped at that point."""

    in_caller = True
    _thread: JobThread | None = None

    def __init__(
        self,
        profile: ProfileDef,
        spec: JobSpec,
        post: Post,
        *,
        callers_own: bool,
        deadline: float | None = None,
        keep_report: Callable[[Report], bool] = lambda report: False,
    ) -> None:
        """If the caller is interrupted, its own job is cancelled, and any other goes back to the queue.

        If `keep_report` returns True for the job's report, the executor is not told of it. Only the test kit and
        `--debug` run a job with a `deadline` here, and it serves only for `time_left`.
        """
        super().__init__(profile, Programs(), self._post_progress)
        self.caller = Caller(threading.get_ident(), streamed_job.get(), callers_own)
        self.payload = spec.payload
        # What the task returned or raised, as it is, and not as a copy.
        self.value: Any = None
        self.error: BaseException | None = None
        self._spec = spec
        self._deadline = deadline
        self._is_batch_task = self._tasks[spec.task].settings.batch is not None
        self._outer = current_job()
        self._post = post
        self._callers_own = callers_own
        self._keep_report = keep_report
        for hook in profile.start_hooks:
            for variable, value in _set_by_hook.get(id(hook), {}).items():
                self.context.run(variable.set, value)

    def run_here(self) -> None:
        self._post_end(self.run(self._instruction()))

    async def run_from_loop(self, before_thread_ends: Callable[[], None]) -> bool:
        """Awaits a coroutine function, and returns True. Any other is only started, on a thread."""
        instruction = self._instruction()

        async def run_async() -> None:
            self._post_end(await self.run_async(instruction))

        def run_on_thread() -> None:
            self.run_here()
            before_thread_ends()

        if self.is_async(instruction):
            await asyncio.create_task(run_async(), context=self.context.copy())
            return True
        self._thread = JobThread()
        self._thread.start(run_on_thread)
        return False

    def abandon(self) -> None:
        """Ends the job of a caller that was interrupted outside the task, unless it has ended or is on its thread."""
        if not self._thread or self._thread.withdraw():
            self._post_end(None)

    def raise_if_interrupted(self) -> None:
        if self.error and _is_for_caller(self.error):
            raise self.error

    def is_stopping(self, token: bytes) -> bool:
        return super().is_stopping(token) or bool(self._outer and self._outer.stopping)

    def _instruction(self) -> Instruction:
        spec = self._spec
        call = RUN, spec.token, spec.id, spec.task, spec.attempt, self.payload
        return *call, spec.failures, spec.has_checkpoint, self._deadline, spec.resources

    def _post_progress(self, short_id: bytes, token: bytes, progress: bytes) -> None:
        self._post(lambda executor: executor.progressed(token, progress))

    def _post_end(self, report: Report | None) -> None:
        # This object is part of a cycle, which would keep large arguments in memory until the next collection.
        token, error, self.payload = self._spec.token, self.error, b""
        outcome = None if _is_for_caller(error) else report
        if not (outcome and self._keep_report(outcome)):
            self._post(lambda executor: executor.ended(token, outcome, error, callers_own=self._callers_own))

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any], token: bytes) -> Any:
        return if_django.run_in_caller(coroutine)

    def _report(self, kind: int, job: CurrentJob, started: int, body: bytes, value: object = None) -> Report:
        self.value = value[0] if self._is_batch_task and isinstance(value, list) else value
        return super()._report(kind, job, started, body)

    def _failed(self, job: CurrentJob, started: int, error: BaseException) -> Report:
        self.error = error
        return super()._failed(job, started, error)


def call_start_hook(hook: ChildHook) -> object:
    """Returns what the hook returns, which may be a coroutine to await.

    The caller that runs the hook is seldom the one that runs a job. So the context variables that the hook sets are
    recorded, and set again for every job.
    """
    before = contextvars.copy_context()

    def record() -> None:
        after = contextvars.copy_context()
        _set_by_hook[id(hook)] = {
            var: value for var, value in after.items() if var not in before or before[var] is not value
        }

    async def finish(coroutine: Coroutine[Any, Any, object]) -> None:
        await coroutine
        record()

    result = hook()
    record()
    return finish(result) if inspect.iscoroutine(result) else result


def _is_for_caller(error: BaseException | None) -> bool:
    """Ctrl-C, a signal handler's exit and cancellation surface in the task, but are meant for its caller.

    So is the Stopped of a job that has dispatched this one, which is a KeyboardInterrupt too.
    """
    if isinstance(error, asyncio.CancelledError):
        with contextlib.suppress(RuntimeError):
            return bool((task := asyncio.current_task()) and task.cancelling())
    return isinstance(error, KeyboardInterrupt | SystemExit)
