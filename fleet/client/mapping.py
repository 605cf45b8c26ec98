"""One run of `task.map`: which jobs are in flight, how many may be, and which values are ready for the caller."""

import math
import time
import weakref
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

from fleet.client import outages
from fleet.client.feeder import Feeder
from fleet.client.inbox import Inbox
from fleet.client.job import Job
from fleet.client.map_hooks import MapHooks
from fleet.client.submitter import Submitter
from fleet.client.wait_modes import BLOCKING, WaitMode, before_exit, run_blocking
from fleet.errors import (
    BadArguments,
    ConfigError,
    EncodeError,
    FleetError,
    OverLimit,
    ResultTimeout,
    TaskFailed,
)
from fleet.model.flows import FLOW_MARK
from fleet.model.submissions import NO_HOOKS
from fleet.store import formats, jobs, step_values
from fleet.util import checks
from fleet.util.host import loop_is_running
from fleet.util.ids import new_ids

# Reading inputs and giving values take turns of about this long.
TURN_SECONDS = 0.005
# By default, this many jobs are in flight, and as many more as have ended in the last second, up to the most.
_USUAL_IN_FLIGHT = 256
_MOST_IN_FLIGHT = 4096
# There are fewer if their arguments and values would take more than this.
_MOST_BYTES = 128 * 1024 * 1024
# The least part that a new value has in the mean size.
_WEIGHT = 1 / 32
_IDS_AT_ONCE = 100


class MapSettings(NamedTuple):
    max_in_flight: int | None = None
    ordered: bool = True
    timeout: float | None = None
    return_exceptions: bool = False
    reraise: dict[str, type[Exception]] | None = None


class _Raised(NamedTuple):
    """Stands among the values for an error that ends the map."""

    error: BaseException


class _MappedJob(Job[Any]):
    __slots__ = ("outage_seconds", "size")

    outage_seconds: float
    # That of its value. A flow's is known only once its parts have been fetched.
    size: int

    async def _fetch_parts(self, waits: WaitMode, value: bytes) -> step_values.Fetched:
        fetch = partial(super()._fetch_parts, waits, value)
        parts = await outages.persist(waits, self._backend, self.outage_seconds, fetch)
        self.size = len(parts.data)
        return parts

    def note_read(self, value: bytes) -> None:
        """The whole outcome is about to be freed."""


class MapRun:
    """A job is in flight from when its input is read until the caller takes its value from `ready`."""

    def __init__(self, submitter: Submitter, settings: MapSettings, iterator: object) -> None:
        """It gives the jobs up once the iterator is dropped or the process exits, even if `close` is never called."""
        self.ready: deque[Any] = deque()
        self.inbox = Inbox[str]()
        # How many inputs have been read, how many of their jobs have ended, and how many values the caller has taken.
        self.read = self.ended = self.taken = 0
        self.wants_inputs = True
        self._submitter = submitter
        self._settings = settings
        self._keys = submitter.backend.keys(submitter.task.profile)
        self._hooks = MapHooks(submitter) if submitter.task.registry.submit_hooks else None
        self._feeder = Feeder(submitter, self.inbox, self._hooks.accepted if self._hooks else None)
        # For each job whose outcome has not come, the place of its input and the size of its arguments.
        self._places: dict[str, tuple[int, int]] = {}
        # In an ordered map, the values that wait for an earlier one, and the place of the next to be ready.
        self._early: dict[int, Any] = {}
        self._next = 0
        # For how long the caller has waited for jobs since it last took a value.
        self._waited = 0.0
        self._input_error: BaseException | None = None
        self._ids = chain.from_iterable(map(new_ids, repeat(_IDS_AT_ONCE)))
        self._recent, self._recent_at = 0.0, time.monotonic()
        # The size of those arguments in all, and the mean size of the values that have come.
        self._argument_bytes = self._succeeded = 0
        self._mean_value_bytes = 0.0
        self._most_bytes = math.inf if settings.max_in_flight else _MOST_BYTES
        self._limit = settings.max_in_flight or self._default_limit()
        # The feeder's error may lead to the iterator through its traceback, and would then keep both for good.
        finalizer = weakref.finalize(iterator, _give_up, self._feeder, self._places)
        self._feeder.running.add_done_callback(lambda _: finalizer.detach())

    # Inputs

    def has_room(self) -> bool:
        count = self.read - self.taken
        return count < self._limit and self._argument_bytes + count * self._mean_value_bytes < self._most_bytes

    def add(self, args: tuple[Any, ...]) -> None:
        hooks, short_id = self._hooks, next(self._ids)
        try:
            new_job = hooks.new_job(args, short_id) if hooks else self._submitter.new_job(args, {}, NO_HOOKS, short_id)
        except (BadArguments, EncodeError, ConfigError) as error:
            raise type(error)(f"item {self.read}: {error}") from None
        self._places[new_job.id] = self.read, len(new_job.payload)
        self.read += 1
        self._argument_bytes += len(new_job.payload)
        self._feeder.add(new_job)

    def end_inputs(self, error: BaseException | None = None) -> None:
        """An error is raised after the values of the inputs before it."""
        self.wants_inputs = False
        if not isinstance(self._input_error, OverLimit):
            self._input_error = error

    def _default_limit(self) -> int:
        running, max_queue = self._feeder.limits
        # Until a job has succeeded, nothing tells how large the values are.
        usual = min(_USUAL_IN_FLIGHT + int(self._recent), _MOST_IN_FLIGHT) if self._succeeded else 0
        if batch := self._submitter.task.settings.batch:
            running = max(running, min(running * batch.max_size, _MOST_IN_FLIGHT // 2))
        limit = max(usual, 2 * running, 1)
        # Other callers' jobs would be shed if the map kept the queue full.
        return limit if max_queue is None else min(limit, max(1, self._feeder.limits.budget + max_queue // 2))

    # Values

    async def advance(self, waits: WaitMode, next_read: float | None) -> bool:
        """Waits for news, unless a value is ready. False once the map is over.

        If the caller reads the inputs itself and there is room for one, the wait ends after `next_read` seconds.
        """
        await self._update(waits)
        if self.ready:
            return True
        if not (self.wants_inputs or self._places):
            return False
        seconds = next_read if self.wants_inputs and self.has_room() else None
        if self._places and seconds != 0:
            await self._wait_for_jobs(waits, seconds)
        elif seconds is None:
            await self.inbox.look(waits, None)
        await self._update(waits)
        return True

    def take(self) -> Iterator[Any]:
        """The values that are ready, for one turn."""
        ready, until = self.ready, time.monotonic() + TURN_SECONDS
        while ready:
            if type(value := ready.popleft()) is _Raised:
                raise value.error
            self.taken, self._waited = self.taken + 1, 0
            yield value
            if time.monotonic() > until:
                return

    async def _update(self, waits: WaitMode) -> None:
        self.inbox.is_notified = False
        if self._hooks:
            self._hooks.finish_accepted()
        while self._feeder.dropped:
            self._drop(self._feeder.dropped.popleft())
        if self.inbox.answers:
            succeeded: list[str] = []
            try:
                await self._read_answers(waits, succeeded)
            finally:
                self._feeder.free(succeeded)
        if self.ready:
            return
        if self._feeder.error:
            raise self._feeder.error
        if self._input_error and not self._places:
            raise self._input_error

    def _drop(self, short_id: str) -> None:
        place, size = self._places.pop(short_id)
        self._argument_bytes -= size
        if (over_limit := self._feeder.over_limit) and over_limit[0] == short_id:
            self.end_inputs(OverLimit(f"item {place}: {over_limit[1]}"))

    async def _read_answers(self, waits: WaitMode, succeeded: list[str]) -> None:
        answers, backend, settings = self.inbox.answers, self._submitter.backend, self._settings
        count, task = len(answers), self._submitter.task
        decode, what = task.codec.decode, f"a result of task {task.name}"
        for _ in range(count):
            short_id, answer = answers.popleft()
            if isinstance(answer, FleetError):
                self._feeder.error = self._feeder.error or answer
                continue
            try:
                if type(answer) is tuple and (task_name := jobs.task_of_success(answer)):
                    # Most values need no handle on their job, which would cost more than decoding them.
                    if (size := len(stored := answer[1])) and stored[0] != FLOW_MARK:
                        value = decode(stored, what)
                    else:
                        job = _MappedJob(backend, self._keys, short_id)
                        job.outage_seconds, job.size = self._feeder.outage_seconds, size
                        value, size = await job._value(waits, task_name, stored), job.size
                    self._succeeded += 1
                    self._mean_value_bytes += (size - self._mean_value_bytes) * max(_WEIGHT, 1 / self._succeeded)
                    succeeded.append(short_id)
                else:
                    job = _MappedJob(backend, self._keys, short_id)
                    value = await job._result_from(waits, answer or False, settings.reraise)
            except Exception as error:
                if settings.return_exceptions and isinstance(error, TaskFailed):
                    value = error.with_traceback(None)
                else:
                    value, self.wants_inputs = _Raised(error), False
            place, size = self._places.pop(short_id)
            self._argument_bytes -= size
            if not settings.ordered:
                self.ready.append(value)
            elif place != self._next:
                self._early[place] = value
            else:
                self._put_in_order(value)
        self._count_ended(count)

    def _put_in_order(self, value: object) -> None:
        self.ready.append(value)
        self._next += 1
        while self._next in self._early:
            self.ready.append(self._early.pop(self._next))
            self._next += 1

    def _count_ended(self, count: int) -> None:
        self.ended += count
        now = time.monotonic()
        self._recent, self._recent_at = self._recent * math.exp(self._recent_at - now) + count, now
        self._limit = self._settings.max_in_flight or self._default_limit()

    async def _wait_for_jobs(self, waits: WaitMode, seconds: float | None) -> None:
        backend, timeout, began = self._submitter.backend, self._settings.timeout, time.monotonic()
        if timeout is not None:
            seconds = min(seconds or math.inf, max(0.001, timeout - self._waited))
        has_news = await backend.environment.wait_for_any(waits, backend, self._job_ids, self.inbox.look, seconds)
        self._waited += time.monotonic() - began
        if timeout is not None and not has_news and self._waited >= timeout:
            raise ResultTimeout(
                f"the map of task {self._submitter.task.name!r} had no next value within"
                f" {checks.show_duration(timeout)}; {len(self._places):,} of its jobs had not ended"
            )

    def _job_ids(self) -> Iterator[str]:
        held = {job.id for job in self._feeder.held}
        ids = chain((each for each in list(self._places) if each not in held), [""] if held else [])
        return map(partial(formats.job_id, self._keys.profile), ids)

    # Leaving

    async def close(self, waits: WaitMode) -> None:
        """Returns once the jobs that had not started are cancelled, unless Redis has just failed to answer."""
        try:
            # The garbage collector may close the iterator on the background loop, which cannot wait for itself.
            if self._feeder.close(list(self._places)) and not self._feeder.runs_on_this_thread():
                await self._feeder.wait_until_closed(waits)
        finally:
            if self._hooks:
                self._hooks.close(self._feeder.error)


def _give_up(feeder: Feeder, places: dict[str, tuple[int, int]]) -> None:
    """The garbage collector may call this on any thread, so it does not block one that runs an event loop."""

    def wait() -> None:
        run_blocking(feeder.wait_until_closed(BLOCKING))

    if feeder.close(list(places)):
        before_exit(wait) if loop_is_running() else wait()
