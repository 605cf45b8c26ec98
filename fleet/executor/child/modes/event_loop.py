"""Runs each job as a task on one event loop. This is `executor="async"`."""

import asyncio
import contextlib
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from typing import Any

from fleet.executor import child_loops
from fleet.executor.activity_table import LOOP_CELL, ActivityTable
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.child.modes.threads import JobThreads, NoThread
from fleet.executor.child_loops import HeldJob
from fleet.executor.messages import ID, KIND, PAYLOAD, RUN, STOPPED, TOKEN, Instruction, Report
from fleet.model import current, envelope


def serve(
    channel: Channel,
    attempts: CancellableAttempts,
    activity_table: ActivityTable | None,
    ready: Callable[[], None],
    *,
    has_plain_tasks: bool,
) -> None:
    loop = attempts.loop
    asyncio.set_event_loop(loop)
    closed = loop.create_future()
    running, next_jobs = attempts.coroutines, attempts.next_jobs
    # A job's own task need not be noted as its work.
    create_task = types.MethodType(type(loop).create_task, loop)
    reports: list[Report] = []
    unreported: dict[bytes, Instruction] = {}

    # Only asyncio's own loops run their steps through a Handle.
    wraps_steps = activity_table is not None and not isinstance(loop, asyncio.BaseEventLoop)

    def flush() -> None:
        channel.send(*reports)
        for report in reports:
            unreported.pop(report[TOKEN], None)
        reports.clear()

    def deliver(report: Report) -> None:
        if not reports:
            loop.call_soon(flush)
        reports.append(report := next_jobs.permit(report))
        if job := next_jobs.take(report):
            start(job)

    async def run(job: Instruction) -> None:
        token = job[TOKEN]
        if activity_table:
            # The first step begins before the job is in its context, where _record_steps would find it.
            activity_table.cells[LOOP_CELL] = int(token)
        attempt: Awaitable[Report] = attempts.run_async(job)
        report = await (_recording_steps(attempt, activity_table, int(token)) if wraps_steps else attempt)
        while report[KIND] == STOPPED and attempts.has_work(token):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)
        deliver(report)
        del running[token]

    # A plain function would block every other job, so it gets a thread.
    threads = JobThreads(attempts, activity_table, lambda report: loop.call_soon_threadsafe(deliver, report))
    if has_plain_tasks and not threads.add():
        raise NoThread

    def start(job: Instruction) -> None:
        unreported[job[TOKEN]] = job
        if attempts.is_async(job):
            running[job[TOKEN]] = create_task(run(job), context=attempts.context.copy())
        else:
            threads.start(job)

    def receive() -> None:
        try:
            with channel.reading:
                is_open = attempts.obey_next(start, wait=False)
        except BlockingIOError:  # `held_jobs` has read it
            return
        if not (is_open or closed.done()):
            loop.remove_reader(channel.socket)
            closed.set_result(None)

    def held_jobs() -> Iterator[HeldJob]:
        if channel.read_ahead():
            loop.call_soon_threadsafe(receive)
        for job in [*unreported.copy().values(), *(each for each in channel.unreceived if each[KIND] == RUN)]:
            parts = envelope.read_batch(job[PAYLOAD]) if envelope.is_batch(job[PAYLOAD]) else [(job[ID], job[TOKEN])]
            yield from (HeldJob(attempts.profile_name, part[0], part[1]) for part in parts)

    child_loops.held_jobs[loop] = held_jobs
    if activity_table:
        _record_steps(activity_table)
    channel.watch(loop, receive)
    closed.add_done_callback(lambda _: loop.stop())
    ready()
    while not closed.done():
        # These end run_forever if an asyncio task that a job made raises them. The job gets them when the loop goes on.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _record_steps(activity_table: ActivityTable) -> None:
    """Writes in the table which job's step the loop is running. asyncio has no public hook for that."""
    cell, cells, loop = activity_table.add_thread(runs_loop=True), activity_table.cells, asyncio.get_event_loop()
    original = asyncio.Handle._run

    def run(handle: Any) -> None:
        if handle._loop is not loop:
            original(handle)
            return
        job = handle._context.get(current.running)
        cells[cell] = job.token if job else 0
        original(handle)
        cells[cell] = 0

    asyncio.Handle._run = run  # type: ignore[method-assign, assignment]


@types.coroutine
def _recording_steps(attempt: Any, activity_table: Any, token: int) -> Generator[Any, Any, Report]:
    """For a loop such as uvloop. It records only the job's own steps, and not those of the tasks that it starts."""
    resume, value = attempt.send, None
    while True:
        activity_table.cells[LOOP_CELL] = token
        try:
            awaited = resume(value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            activity_table.cells[LOOP_CELL] = 0
        try:
            resume, value = attempt.send, (yield awaited)
        except BaseException as error:
            resume, value = attempt.throw, error
