"""Reads one job's items in order, and tells its task how far the reader has got."""

import asyncio
import contextlib
import contextvars
import math
import os
import threading
import time
from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

from fleet.client import outages
from fleet.client.backend import Backend
from fleet.client.streams import ending
from fleet.client.streams.subscription import Subscription
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, background_loop, run_blocking
from fleet.errors import FleetError, ResultTimeout, StreamBroken, Unavailable
from fleet.executor import reraising
from fleet.executor.reraising import Reraise
from fleet.model.records import JobInfo, as_exception
from fleet.model.settings import ProfileSettings
from fleet.store import jobs, streams
from fleet.store.keys import Keys
from fleet.store.streams import Page
from fleet.transport.plans import Plan
from fleet.util import checks
from fleet.util.checks import Duration
from fleet.util.host import loop_is_running

_POLL_SECONDS = 1.0
# While it works through the items that it has fetched, a reader says this often that it is moving.
_REPORT_SECONDS = 0.25
# A reader that leaves waits this long for Redis to hear of it. The request goes on after that.
LEAVE_SECONDS = 2.0


class StreamedJob(Protocol):
    """What a reader needs of a `Job`, whose module imports this one."""

    _backend: Backend
    _keys: Keys
    _short_id: str
    _safeguards: Any

    @property
    def id(self) -> str: ...
    def note_read(self, value: bytes) -> None: ...
    def _not_found(self) -> FleetError: ...
    def _cancel_if_found(self) -> Plan[bool | None]: ...
    def _read(self, ended: jobs.Ended) -> JobInfo: ...
    async def _outcome(self, waits: WaitMode, timeout: None, expires_at: float | None) -> jobs.Ended: ...
    async def _value(self, waits: WaitMode, task_name: str, value: bytes) -> Any: ...


class Reader:
    def __init__(
        self,
        job: StreamedJob,
        start: int = 0,
        timeout: Duration | None = None,
        reraise: Reraise = (),
        *,
        owns_job: bool = False,
    ) -> None:
        """A reader that `owns_job` cancels it if it leaves before the end."""
        self.job = job
        self.owns_job = owns_job
        # How many items have been handed out, and those that come next.
        self.position = checks.count("start", start, minimum=0)
        self.items: deque[Any] = deque()
        self.report_at = 0.0
        self._timeout = None if timeout is None else max(0, checks.signed_seconds("timeout", timeout))
        self._reraise = reraising.check_classes(reraise)
        self._expires_at: float | None = job._safeguards and job._safeguards.expires_at
        self._backend = backend = job._backend
        profile = backend.registry.find_profile(job._keys.profile)
        self._outage_seconds = outages.survived_seconds(profile.settings if profile else ProfileSettings(budget=1))
        # Leaving must not use another Redis that the app may have moved to, or take a lock in a finaliser.
        self._connections = backend.connections
        self._environment = backend.environment
        self._loop = background_loop()
        self._pid = os.getpid()
        self._thread = threading.get_ident()
        channel = streams.items_channel(job._keys, job._short_id)
        self._subscription = Subscription(self._connections.for_leases.subscriber, channel)
        # The run that the items so far have come from.
        self._run = b""
        self._page = Page()
        self._outcome: Future[jobs.Ended] | None = None
        # Whether the job has ended, and Redis has no more items for this reader.
        self._is_drained = False
        # Whether all that is left is `items`, and then the error if there is one.
        self._is_complete = False
        self._error: BaseException | None = None
        self._left: Future[None] | None = None

    @property
    def _following(self) -> int:
        """The position of the first item that has not arrived."""
        return self.position + len(self.items)

    async def announce(self, waits: WaitMode) -> None:
        """Tells the task that it has a reader, as the first read would."""
        try:
            await self._read(waits, fetch=False)
        except Unavailable:
            pass
        except BaseException:
            # The caller never gets the stream, and so cannot close it.
            self.abandon()
            raise

    async def fill(self, waits: WaitMode) -> bool:
        """Returns True once `items` has the next item, and False at the end. It raises what has ended the stream."""
        try:
            if self.items and not self._is_complete:
                await self._catch_up(waits)
            if not (self.items or self._is_complete):
                await self._wait_for_items(waits)
        except (ResultTimeout, Unavailable):
            # The caller may ask again.
            raise
        except FleetError as error:
            self._complete(error)
        except BaseException:
            if self.owns_job:
                self.abandon()
            raise
        if self.items:
            return True
        if not self._is_drained:
            await self.leave(waits)
        if self._error:
            raise self._error
        return False

    async def _catch_up(self, waits: WaitMode) -> None:
        """Reports the position. Once the job has ended it fetches the rest, which Redis keeps only for a time."""
        if not self._is_drained:
            await self._read(waits, fetch=False)
        while self._page.ended and not (self._is_drained or self._is_complete):
            await self._read(waits, fetch=True)
        if self._is_drained and not self._is_complete and self._watch(waits).done():
            await self._conclude(waits)

    async def _wait_for_items(self, waits: WaitMode) -> None:
        job, began = self.job, time.monotonic()
        until, poll_at = began + (math.inf if self._timeout is None else self._timeout), self.report_at + _POLL_SECONDS
        with self._environment.waiting_for(waits, self._backend, lambda: [job.id], self._timeout) as sleeps:
            while True:
                outcome = self._outcome if self._outcome and self._outcome.done() else None
                if self._is_complete:
                    return
                while data := self._subscription.take_chunk(self._run, self._following):
                    self.items.extend(self._decode(data))
                if not self._is_drained and (self._subscription.has_news or outcome or time.monotonic() >= poll_at):
                    await self._read(waits, fetch=True, has_ended=bool(outcome and not outcome.exception()))
                    poll_at = time.monotonic() + _POLL_SECONDS
                if outcome and not (self.items or self._is_complete):
                    await self._conclude(waits)
                if self.items or self._is_complete:
                    return
                if (now := time.monotonic()) >= until and not self._is_drained:
                    raise ResultTimeout(f"job {job.id} gave no item within {checks.show_duration(until - began)}")
                # A wait for the outcome that has failed is not begun again at once.
                watched = None if outcome else self._watch(waits)
                seconds = _POLL_SECONDS if self._is_drained else min(poll_at, until) - now
                await self._subscription.changes.wait(sleeps, partial(self._is_worth_a_look, watched), seconds)

    def _is_worth_a_look(self, outcome: Future[jobs.Ended] | None) -> bool:
        has_heard = self._subscription.has_news or bool(self._subscription.messages)
        return (has_heard and not self._is_drained) or self._is_complete or bool(outcome and outcome.done())

    def _watch(self, waits: WaitMode) -> Future[jobs.Ended]:
        if not self._outcome:
            wait = partial(self.job._outcome, timeout=None, expires_at=self._expires_at)
            self._outcome = ending.watch(waits, self._environment, self.job.id, wait)
            self._outcome.add_done_callback(lambda _: self._subscription.changes.notify())
        return self._outcome

    def _plan(self, start: int | None, *, leaves: bool = False) -> Plan[Page]:
        job = self.job
        return streams.read(
            job._keys, job._short_id, self._run, self.position, start, owned=self.owns_job, leaves=leaves
        )

    async def _read(self, waits: WaitMode, *, fetch: bool, has_ended: bool = False) -> None:
        """With `has_ended`, the job's outcome is known already."""
        job, backend = self.job, self._backend
        if not self._page.found:
            self._subscription.start()
        self._subscription.has_news, start = False, self._following
        try:
            # The first request fails as quickly as any other. Later ones outlast a failover.
            seconds = min(self._outage_seconds, self._time_allowed()) if self._page.found else 0
            page = self._page = await outages.persist(
                waits, backend, seconds, lambda: waits.plan(backend, self._plan(start if fetch else None))
            )
        except BaseException:
            self._subscription.has_news = True
            raise
        self.report_at = time.monotonic() + _REPORT_SECONDS
        if self._is_complete:
            return
        if not page.found:
            raise job._not_found()
        if page.broken:
            raise self._run_again()
        for first, data in page.chunks:
            self.items.extend(self._decode(data)[self._following - first :])
            self._run = page.run
        if fetch and not page.chunks:
            self._is_drained = page.ended or has_ended
            if start < page.written and not (page.in_result or self._is_drained):
                raise self._items_gone()
        elif page.waits or page.ended or self._following < page.written:
            self._subscription.has_news = True

    def _decode(self, data: bytes) -> Any:
        job = self.job
        codec = self._backend.registry.task(job._keys.profile, self._page.task).codec
        return codec.decode(data, f"an item of job {job.id}")

    def _time_allowed(self) -> float:
        to_deadline = (self._expires_at or math.inf) - time.monotonic()
        return to_deadline if self._timeout is None else min(to_deadline, self._timeout)

    def _run_again(self) -> StreamBroken:
        return StreamBroken(f"job {self.job.id} has been started again, and would repeat items that have been read")

    def _items_gone(self) -> StreamBroken:
        return StreamBroken(f"item {self._following:,} of job {self.job.id} is no longer kept, since it has been read")

    async def _conclude(self, waits: WaitMode) -> None:
        """Call it once the wait for the outcome is over, and the items that came before the outcome have been read."""
        job, page, watched, self._outcome = self.job, self._page, self._outcome, None
        assert watched
        try:
            ended = watched.result()
        except Unavailable:
            # A read comes first, and gives up if the outage lasts.
            self._is_drained = False
            return
        except ResultTimeout:
            # The test kit has found no job to run, and another thread is running this one.
            if page.running or page.ended:
                return
            raise
        if not (task := jobs.task_of_success(ended)):
            self._complete(self._failure(job._read(ended)))
            return
        if page.closed and self._following >= page.written:
            job.note_read(ended[1])
        elif page.closed and not page.in_result:
            raise self._items_gone()
        elif self._run and not page.closed:
            raise self._run_again()
        elif isinstance(value := await job._value(waits, task, ended[1]), list):
            self.items.extend(value[self._following :])
        else:
            raise StreamBroken(f"job {job.id} has no items: task {task} is no generator, and has not returned a list")
        self._complete(None)

    def _failure(self, info: JobInfo) -> BaseException:
        assert info.error
        error = as_exception(info.error, info.id, info.state)
        if self._reraise and info.error.exception:
            codec = self._backend.registry.task(info.profile, info.task).codec
            return reraising.rebuild(error, info.error.exception, self._reraise, codec)
        return error

    def _complete(self, error: BaseException | None) -> None:
        if not self._is_complete:
            self._is_complete, self._error, self.report_at = True, error, math.inf
            self._subscription.end(self._stop_watching)

    # Leaving

    async def leave(self, waits: WaitMode) -> None:
        """Where the reader's own wait runs the job, it also waits for that to end."""
        until = time.monotonic() + LEAVE_SECONDS
        futures: list[Future[Any] | None] = [self._start_leaving()]
        futures.append(self._outcome if self._environment.runs_jobs else None)
        for future in filter(None, futures):
            with contextlib.suppress(TimeoutError):
                await waits.future(_settled(future), max(0, until - time.monotonic()))

    def abandon(self) -> None:
        """Leaves from a finaliser, on any thread."""
        self._start_leaving() if loop_is_running() else run_blocking(self.leave(BLOCKING))

    def _start_leaving(self) -> Future[None] | None:
        if os.getpid() != self._pid:
            self._outcome = None
            return None
        if self.items and self._is_complete:
            self._is_complete = False
        self.items.clear()
        self._complete(StreamBroken(f"the stream of job {self.job.id} has been closed"))
        if not (self._left or self._is_drained) and (self.owns_job or self._page.found):
            self._left = contextvars.Context().run(asyncio.run_coroutine_threadsafe, self._tell_redis(), self._loop)
        return self._left

    async def _tell_redis(self) -> None:
        job, backend = self.job, self._backend

        def plan() -> Plan[None]:
            if self.owns_job:
                yield from job._cancel_if_found()
            yield from self._plan(None, leaves=True)

        # If this fails, the task finds out after its stream_timeout.
        with contextlib.suppress(FleetError):
            run = self._connections.on_loop.run
            await outages.persist(AWAITING, backend, self._outage_seconds, lambda: run(plan(), backend.timeout))

    def _stop_watching(self) -> None:
        if outcome := self._outcome:
            outcome.cancel()


def _settled(future: Future[Any]) -> Future[None]:
    """A future that is done when this one is, and has no error."""
    done: Future[None] = Future()
    future.add_done_callback(lambda _: done.set_result(None))
    return done
