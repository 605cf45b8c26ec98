"""For your own tests: runs jobs one at a time, in the test's process, on a clock that the test moves.

Jobs go through the real scripts and codec, on an in-memory Redis. Nothing is stopped by force, so
`timeout` does not apply.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Self

from fleet.api.app import Fleet
from fleet.client.backend import Backend, Environment
from fleet.client.job import Job
from fleet.client.result_watcher import Answer
from fleet.client.schedules import fire_all_due
from fleet.client.wait_modes import WaitMode
from fleet.errors import ConfigError, ResultTimeout
from fleet.inline.inline_runner import InlineRunner
from fleet.model.definitions import TaskDef
from fleet.store import formats, jobs, keys
from fleet.store.keys import Keys
from fleet.transport.address import parse_address
from fleet.transport.plans import Plan, plain
from fleet.util import checks
from fleet.util.checks import Duration

_CALLBACK_SECONDS = 5


class _TestEnvironment(Environment):
    """Time stands still unless the test moves it, and every job runs in the test's process."""

    lua_modules = keys.SET_CLOCK

    def __init__(self, run_one: Callable[[], object]) -> None:
        self._run_one = run_one

    def has_passed(self, moment: float) -> bool:
        return False

    async def sleep(self, waits: WaitMode, seconds: float) -> bool:
        return False

    async def wait_for_outcome(
        self,
        waits: WaitMode,
        backend: Backend,
        keys: Keys,
        short_id: str,
        timeout: float | None,
        expires_at: float | None,
    ) -> Answer:
        """Runs jobs until this one has ended."""
        while (answer := backend.run(jobs.collect(keys, [short_id]))[0]) is True:
            if not self._run_one():
                job_id = formats.job_id(keys.profile, short_id)
                raise ResultTimeout(f"job {job_id} cannot run yet; does the test's clock need to advance?")
        return answer

    def needs_child(self, task: TaskDef, deadline: object = None) -> bool:
        return False


class Harness:
    """While it is entered, the app uses a new, empty Redis in memory, and waiting for a job runs it."""

    def __init__(self, app: Fleet, now: datetime | None = None) -> None:
        if now is not None and now.utcoffset() is None:
            raise ConfigError("now must be a datetime with a time zone")
        self.app = app
        self._microseconds = round((now or datetime.now(UTC)).timestamp() * 1000) * 1000

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._microseconds / 1e6, UTC)

    def advance(self, duration: Duration) -> None:
        """Moves the clock. Delays, retries, deadlines, rates, breakers and schedules all follow it."""
        self._microseconds += round(checks.seconds("the duration", duration) * 1e6)
        self.app.backend.run(self._set_clock())

    def run_one(self, domain: str | None = None) -> Job[Any] | None:
        """Runs the next job that may start, with its hooks and listeners, and returns it."""
        job = self.app.run_one(domain=domain)
        give_up = time.monotonic() + _CALLBACK_SECONDS
        while time.monotonic() < give_up and self._callbacks_pending():
            time.sleep(0.001)
        return job

    def drain(self, domain: str | None = None) -> int:
        """Runs jobs until none may start at this time, and returns how many ran."""
        return sum(1 for _ in iter(lambda: self.run_one(domain), None))

    def _callbacks_pending(self) -> bool:
        connections = self.app.backend.connections
        runners = (connections.find_service(InlineRunner, profile) for profile in self.app.profiles)
        return bool(connections.error_hooks.unfinished) or any(
            each and not each.listeners.caught_up for each in runners
        )

    def _set_clock(self) -> Plan[None]:
        backend = self.app.backend
        yield plain(b"SET", keys.clock(backend.namespace), str(self._microseconds))
        yield from fire_all_due(backend)

    def __enter__(self) -> Self:
        backend = self.app.backend
        self._before = backend.address, backend.environment
        backend.move_to(parse_address("memory://"), _TestEnvironment(self.run_one))
        self.advance(0)
        return self

    def __exit__(self, *exception: object) -> None:
        self.app.backend.move_to(*self._before)
