"""The ways in which a child runs the instructions that it receives.

Each calls `ready` once it can take instructions, and returns when the channel closes.
"""

import asyncio
import contextlib
import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from fleet.errors import FleetError
from fleet.executor import messages, tickets
from fleet.executor.activity_table import ActivityTable
from fleet.executor.attempts import Attempts
from fleet.executor.child.cancelling import Cancellable
from fleet.executor.child.channel import Channel
from fleet.executor.messages import CANCEL, KIND, PING, RUN, STREAK, TOKEN, Instruction, Report
from fleet.model import current
from fleet.model.policies import Executor
from fleet.util.host import start_thread
from fleet.util.log_events import event

_PONG = messages.report(messages.PONG)

Ready = Callable[[], None]


class NoThread(FleetError):
    def __init__(self) -> None:
        super().__init__("the host lets it start no thread")


def _no_thread(instruction: Instruction, threads: int) -> Report:
    return messages.report(messages.NO_THREAD, instruction[TOKEN], b"%d" % threads)


def run_in_turn(channel: Channel, attempts: Cancellable, ticket_pipe: int | None, ready: Ready) -> None:
    attempts.channel = channel
    if ticket_pipe is not None:
        os.set_inheritable(ticket_pipe, False)
    ready()
    while (instructions := channel.receive()) is not None:
        for instruction in instructions:
            if instruction[KIND] == RUN:
                channel.send(attempts.run(instruction))
            elif instruction[KIND] == STREAK and ticket_pipe is not None:
                _run_streak(channel, attempts, instruction[TOKEN], ticket_pipe)


def _run_streak(channel: Channel, attempts: Cancellable, instructions: Sequence[Instruction], ticket_pipe: int) -> None:
    """A job is reported before the next one's ticket is taken, so a crash or a kill can cost only one."""
    for instruction in instructions:
        channel.send(report := attempts.run(instruction))
        left_running = report[4]
        if instruction is not instructions[-1] and (left_running or not tickets.take(ticket_pipe)):
            channel.send(messages.report(messages.STREAK_CUT))
            return


def _serve(
    instructions: list[Instruction],
    start: Callable[[Instruction], object],
    cancel: Callable[[bytes], None],
    channel: Channel,
) -> None:
    for instruction in instructions:
        if instruction[KIND] == RUN:
            start(instruction)
        elif instruction[KIND] == CANCEL:
            cancel(instruction[TOKEN])
        elif instruction[KIND] == PING:
            channel.send(_PONG)


class _Threads:
    """Grows to one thread for each job that is running. The supervisor bounds their number."""

    def __init__(
        self, attempts: Attempts, activity_table: ActivityTable | None, deliver: Callable[[Report], object]
    ) -> None:
        self._attempts = attempts
        self._activity_table = activity_table
        self._deliver = deliver
        self._orders: SimpleQueue[Instruction] = SimpleQueue()
        # One item for each idle thread: appending to and popping from a list need no lock.
        self._idle: list[None] = []
        self._count = 0

    def add(self) -> bool:
        if started := start_thread(self._work, "fleet-job"):
            self._count += 1
            self._idle.append(None)
        return started

    def start(self, instruction: Instruction) -> None:
        if self._idle or self.add():
            self._idle.pop()
            self._orders.put(instruction)
        else:
            self._deliver(_no_thread(instruction, self._count))

    def _work(self) -> None:
        activity_table = self._activity_table
        cell = activity_table.join() if activity_table else 0
        while True:
            instruction = self._orders.get()
            if activity_table:
                activity_table.cells[cell] = int(instruction[TOKEN])
            report = self._attempts.run(instruction)
            self._idle.append(None)
            self._deliver(report)
            del instruction, report


def run_on_threads(channel: Channel, attempts: Cancellable, activity_table: ActivityTable | None, ready: Ready) -> None:
    reports: SimpleQueue[Report] = SimpleQueue()

    # Sending gives up the GIL. One thread that sends all that has gathered saves a switch for each job.
    def send_reports() -> None:
        while True:
            channel.send(reports.get(), *(reports.get() for _ in range(reports.qsize())))

    def deliver(report: Report) -> None:
        channel.leave_if_forked()
        reports.put(report)

    threads = _Threads(attempts, activity_table, deliver)
    if not (start_thread(send_reports, "fleet-reports") and threads.add()):
        raise NoThread
    ready()
    while (instructions := channel.receive()) is not None:
        _serve(instructions, threads.start, attempts.cancel, channel)


def _show_steps(activity_table: ActivityTable) -> None:
    """Writes on the board whose step the loop is running. asyncio has no public hook for that."""
    cell, cells, loop = activity_table.join(as_loop=True), activity_table.cells, asyncio.get_event_loop()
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


def run_on_loop(
    channel: Channel, attempts: Cancellable, activity_table: ActivityTable | None, ready: Ready, *, has_plain: bool
) -> None:
    loop = attempts.loop
    asyncio.set_event_loop(loop)
    closed = loop.create_future()
    running: dict[bytes, asyncio.Task[None]] = {}
    reports: list[Report] = []

    def flush() -> None:
        channel.send(*reports)
        reports.clear()

    def deliver(report: Report) -> None:
        if not reports:
            loop.call_soon(flush)
        reports.append(report)

    async def run(instruction: Instruction) -> None:
        if activity_table:
            # The first step begins before the job is in its context.
            activity_table.cells[1] = int(instruction[TOKEN])
        report = await attempts.run_async(instruction)
        while attempts.leaves_threads(instruction[TOKEN]):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)
        deliver(report)
        del running[instruction[TOKEN]]

    # A plain function would block every other job, so it gets a thread.
    threads = _Threads(attempts, activity_table, lambda report: loop.call_soon_threadsafe(deliver, report))
    if has_plain and not threads.add():
        raise NoThread

    def start(instruction: Instruction) -> None:
        if attempts.is_async(instruction):
            running[instruction[TOKEN]] = loop.create_task(run(instruction), context=attempts.context.copy())
        else:
            threads.start(instruction)

    def cancel(token: bytes) -> None:
        # Later, since a task that is cancelled before its first step would never report.
        if task := running.get(token):
            attempts.cancelled.add(token)
            loop.call_soon(task.cancel)
        attempts.cancel(token)

    def receive() -> None:
        if (instructions := channel.receive()) is None:
            loop.remove_reader(channel.socket)
            closed.set_result(None)
        _serve(instructions or [], start, cancel, channel)

    if activity_table:
        _show_steps(activity_table)
    loop.add_reader(channel.socket, receive)
    closed.add_done_callback(lambda _: loop.stop())
    ready()
    while not closed.done():
        # Raised in a task that a job made, these leave the loop. The job still gets them when it resumes.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


class _Call:
    """One job, as a user's executor gets it. A copy in another process just runs it."""

    def __init__(self, run: Callable[[], Report]) -> None:
        self._run = run
        self._begun = threading.Lock()
        self.ended: Future[Report] = Future()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Call, (self._run,)

    def __call__(self) -> Report:
        if not self._begun.acquire(blocking=False):
            raise CancelledError
        self.ended.set_result(report := self._run())
        return report

    def withdraw(self) -> bool:
        """A thread pool keeps a call that it could start no thread for. False if another thread has begun it."""
        return self._begun.acquire(blocking=False)


def run_on_executor(
    channel: Channel, attempts: Cancellable, executor: Executor, run: Callable[[Instruction], Report], ready: Ready
) -> None:
    def deliver(future: Future[Report]) -> None:
        try:
            channel.send(future.result())
        except BaseException as error:
            # A call never raises, so the executor has broken. That is a crash of this child.
            event(logging.ERROR, "executor_broken", f"the executor failed: {error!r}")
            os._exit(1)

    def start(instruction: Instruction) -> None:
        call = _Call(partial(run, instruction))
        try:
            executor.submit(call).add_done_callback(deliver)
        except RuntimeError as error:
            if "can't start new thread" not in str(error):
                raise
            if call.withdraw():
                channel.send(_no_thread(instruction, threading.active_count() - threads_before))
            else:
                call.ended.add_done_callback(deliver)

    threads_before = threading.active_count()
    ready()
    while (instructions := channel.receive()) is not None:
        _serve(instructions, start, attempts.cancel, channel)
