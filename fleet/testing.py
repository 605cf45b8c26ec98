"""For your own tests: runs jobs one at a time, in the test's process, on a clock that the test moves.

Jobs go through the real scripts and codec, on an in-memory Redis. Nothing is stopped by force, so
`timeout` does not apply.
"""

import time
from datetime import UTC, datetime
from typing import Any, Self

from fleet.api.app import Fleet
from fleet.client.job import Job
from fleet.errors import ConfigError
from fleet.store import keys
from fleet.transport.address import parse_address
from fleet.transport.plans import Plan, plain
from fleet.util import checks
from fleet.util.checks import Duration

_CALLBACK_SECONDS = 5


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
        connections, give_up = self.app.backend.connections, time.monotonic() + _CALLBACK_SECONDS
        while time.monotonic() < give_up and (
            connections.error_hooks.unfinished
            or not all(inline_runner.audience.caught_up for inline_runner in connections.inline_runners.values())
        ):
            time.sleep(0.001)
        return job

    def drain(self, domain: str | None = None) -> int:
        """Runs jobs until none may start at this time, and returns how many ran."""
        return sum(1 for _ in iter(lambda: self.run_one(domain), None))

    def _set_clock(self) -> Plan[None]:
        yield plain(b"SET", keys.clock(self.app.namespace), str(self._microseconds))
        for profile in self.app.profiles.values():
            if scheduled := [task for task in profile.tasks.values() if task.settings.schedule]:
                yield from profile.declare("worker")
                for task in scheduled:
                    yield from task.tick()

    def __enter__(self) -> Self:
        backend = self.app.backend
        self._home = backend.address
        backend.move_to(parse_address("memory://"), set_clock=True)
        backend.in_place_of_waiting = self.run_one
        self.advance(0)
        return self

    def __exit__(self, *exception: object) -> None:
        self.app.backend.in_place_of_waiting = None
        self.app.backend.move_to(self._home)
