"""For your own tests: runs jobs one at a time, in the test's process, on a clock that the test moves.

Jobs go through the real scripts and codec, on an in-memory Redis. Nothing is stopped by force, so
a job runs to its end whatever its `timeout`.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from datetime import UTC, datetime
from typing import Any, Self

from fleet.api.app import Fleet
from fleet.client.backend import Backend, Look
from fleet.client.deadlocks import obstacles
from fleet.client.deadlocks.waits import JobIds
from fleet.client.job import Job
from fleet.client.schedules import fire_all_due
from fleet.client.streams.open_readers import cancel_open_streams
from fleet.client.wait_modes import BLOCKING, WaitMode, run_blocking
from fleet.errors import Abort, ConfigError, Deadlock, FleetError, ResultTimeout, Retry, Snooze
from fleet.executor import if_django
from fleet.executor.callbacks import in_callback
from fleet.inline.turns import Turns
from fleet.inline.waiting import CallerRunsJobs, why_never_here
from fleet.model.current import current_job
from fleet.model.definitions import TaskDef
from fleet.store import keys
from fleet.transport.address import parse_address
from fleet.transport.plans import Plan, plain
from fleet.util import checks
from fleet.util.checks import Duration

# pytest leaves this module's frames out of a failed test's traceback.
__tracebackhide__ = True

ErrorTypes = tuple[type[BaseException], ...]


class _TestEnvironment(CallerRunsJobs):
    """Time stands still unless the test moves it, and every job runs in the test's process."""

    lua_modules = keys.SET_CLOCK
    always_blocks = True
    has_real_time = False

    def __init__(self, run_one: Callable[[], object], reraise: ErrorTypes) -> None:
        self._run_one = run_one
        self._reraise = reraise
        self._unraised: list[BaseException] = []

    def has_passed(self, moment: float) -> bool:
        return False

    async def sleep(self, waits: WaitMode, seconds: float) -> bool:
        return False

    async def wait_for_any(
        self, waits: WaitMode, backend: Backend, job_ids: JobIds, look: Look, timeout: float | None
    ) -> bool:
        """Runs jobs until there is news."""
        while not await look(waits, 0):
            # A call that finds no job to run may still end one, whose deadline has passed.
            is_stuck = not self._run_one() and not await look(waits, 0)
            if is_stuck and (error := _why_stuck(backend, list(job_ids()), timeout)):
                raise error
        return True

    def needs_child(self, task: TaskDef, deadline: object = None) -> bool:
        return False

    def job_ran(self, error: BaseException | None) -> None:
        if error is not None and (found := self._for_the_test(error)):
            self._unraised.append(found)
        # A task that has waited for this job could catch the error, so it is kept until that task has ended too.
        # In a callback, it would only be logged.
        if current_job() is None and not in_callback.get():
            self.raise_first()

    def callback_failed(self, error: BaseException) -> None:
        self.job_ran(error)

    def raise_first(self) -> None:
        """The later errors are mostly its consequences."""
        if errors := self._unraised:
            self._unraised = []
            raise errors[0]

    def _for_the_test(self, error: BaseException) -> BaseException | None:
        if isinstance(error, BaseExceptionGroup):
            inside = next(filter(None, map(self._for_the_test, error.exceptions)), None)
            return inside or (error if type(error) in self._reraise else None)
        # These are the task's decisions, and not its faults.
        if isinstance(error, Retry | Snooze | Abort) and type(error) not in self._reraise:
            return None
        return error if isinstance(error, self._reraise) else None


def _why_stuck(backend: Backend, job_ids: list[str], timeout: float | None) -> FleetError | None:
    """None if an adaptive budget was in the way, and has been raised."""
    # Jobs run one inside another here, so whatever holds a slot is waiting for this caller.
    if backend.may_deadlock(timeout) and (
        found := backend.run(obstacles.find(backend.keys, {None: job_ids}, everyone_waits=True))[None]
    ):
        return None if backend.run(obstacles.raise_budgets(backend.keys, found)) else Deadlock(obstacles.explain(found))
    if reason := backend.run(why_never_here(backend, job_ids[:1])):
        return ResultTimeout(reason)
    profile, _, short_id = job_ids[0].partition(":")
    stuck = f"job {job_ids[0]} cannot run yet" if short_id else f"the queue of profile {profile!r} is full"
    return ResultTimeout(f"{stuck}; does the test's clock need to advance?")


def _pytest_outcomes() -> ErrorTypes:
    """What `pytest.fail`, `xfail` and `skip` raise. They are meant for the test, whatever code calls them."""
    pytest = sys.modules.get("pytest")
    return (pytest.fail.Exception, pytest.skip.Exception) if pytest else ()


class Harness:
    """While it is entered, the app uses a new, empty Redis in memory, and waiting for a job runs it.

    If a task raises one of the classes in `reraise`, such as AssertionError, the call that ran the job raises it too.
    """

    def __init__(self, app: Fleet, now: datetime | None = None, *, reraise: Iterable[type[BaseException]] = ()) -> None:
        if now is not None and now.utcoffset() is None:
            raise ConfigError("now must be a datetime with a time zone")
        self.app = app
        self._reraise = (*checks.exception_classes("reraise", reraise), *_pytest_outcomes())
        self._microseconds = round((now or datetime.now(UTC)).timestamp() * 1000) * 1000
        self._turns = Turns(app.backend)

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._microseconds / 1e6, UTC)

    def advance(self, duration: Duration) -> None:
        """Moves the clock. Delays, retries, deadlines, rates, breakers and schedules all follow it."""
        self._microseconds += round(checks.seconds("the duration", duration) * 1e6)
        self.app.backend.run(self._set_clock())

    def run_one(self, domain: str | None = None) -> Job[Any] | None:
        """Runs the next job that may start, with its hooks and listeners, and returns it. Of a batch, the first."""
        return self._run_one(domain, [])

    def _run_one(self, domain: str | None, ran: list[bytes]) -> Job[Any] | None:
        if in_callback.get():
            with nullcontext() if current_job() else self._turns.of_callback():
                return run_blocking(self.app._run_one(BLOCKING, None, domain, ran))
        with self._turns.of_test():
            job = run_blocking(self.app._run_one(BLOCKING, None, domain, ran))
        # The callbacks may have run jobs.
        self.app.backend.environment.job_ran(None)
        return job

    def drain(self, domain: str | None = None) -> int:
        """Runs jobs until none may start at this time, and returns how many ran."""
        ran: list[bytes] = []
        while self._run_one(domain, ran):
            pass
        return len(ran)

    def _set_clock(self) -> Plan[None]:
        backend = self.app.backend
        yield plain(b"SET", keys.clock(backend.namespace), str(self._microseconds))
        yield from fire_all_due(backend)

    def __enter__(self) -> Self:
        backend = self.app.backend
        environment = _TestEnvironment(self.run_one, self._reraise)
        with ExitStack() as undo:
            undo.callback(environment.raise_first)
            undo.enter_context(if_django.shared_by_test())
            undo.callback(backend.move_to, backend.address, backend.environment)
            backend.move_to(parse_address("memory://"), environment)
            undo.callback(self._turns.wait_for_callbacks)
            undo.callback(cancel_open_streams, backend)
            self.advance(0)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
