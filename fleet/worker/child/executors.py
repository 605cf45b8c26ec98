"""The ways in which a child runs the orders that it receives. Each returns when the channel closes."""

import asyncio
import contextlib
import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from fleet import current
from fleet.events import event
from fleet.policies import Executor
from fleet.runtime import messages, tickets
from fleet.runtime.attempts import Attempts
from fleet.runtime.board import Board
from fleet.runtime.messages import CANCEL, PING, RUN, STREAK, Order, Report
from fleet.worker.child.cancelling import Cancellable
from fleet.worker.child.channel import Channel

_PONG = messages.report(messages.PONG)


def run_in_turn(channel: Channel, attempts: Cancellable, ticket_pipe: int | None) -> None:
    attempts.channel = channel
    if ticket_pipe is not None:
        os.set_inheritable(ticket_pipe, False)
    while (orders := channel.receive()) is not None:
        for order in orders:
            if order[0] == RUN:
                channel.send(attempts.run(order))
            elif order[0] == STREAK and ticket_pipe is not None:
                _run_streak(channel, attempts, order[1], ticket_pipe)


def _run_streak(channel: Channel, attempts: Cancellable, orders: Sequence[Order], ticket_pipe: int) -> None:
    """A job is reported before the next one's ticket is taken, so a crash or a kill can cost only one."""
    for order in orders:
        channel.send(report := attempts.run(order))
        left_running = report[4]
        if order is not orders[-1] and (left_running or not tickets.take(ticket_pipe)):
            channel.send(messages.report(messages.STREAK_CUT))
            return


def _serve(
    orders: list[Order], start: Callable[[Order], object], cancel: Callable[[bytes], None], channel: Channel
) -> None:
    for order in orders:
        if order[0] == RUN:
            start(order)
        elif order[0] == CANCEL:
            cancel(order[1])
        elif order[0] == PING:
            channel.send(_PONG)


class _Threads:
    """Grows to one thread for each job that is running. The supervisor bounds their number."""

    def __init__(self, attempts: Attempts, board: Board | None, deliver: Callable[[Report], object]) -> None:
        self._attempts = attempts
        self._board = board
        self._deliver = deliver
        self._orders: SimpleQueue[Order] = SimpleQueue()
        # One item for each idle thread: appending to and popping from a list need no lock.
        self._idle: list[None] = []

    def start(self, order: Order) -> None:
        if self._idle:
            self._idle.pop()
        else:
            threading.Thread(target=self._work, name="fleet-job", daemon=True).start()
        self._orders.put(order)

    def _work(self) -> None:
        board = self._board
        cell = board.join() if board else 0
        while True:
            order = self._orders.get()
            if board:
                board.cells[cell] = int(order[1])
            report = self._attempts.run(order)
            self._idle.append(None)
            self._deliver(report)
            del order, report


def run_on_threads(channel: Channel, attempts: Cancellable, board: Board | None) -> None:
    reports: SimpleQueue[Report] = SimpleQueue()

    # Sending gives up the GIL. One thread that sends all that has gathered saves a switch for each job.
    def send_reports() -> None:
        while True:
            channel.send(reports.get(), *(reports.get() for _ in range(reports.qsize())))

    def deliver(report: Report) -> None:
        channel.leave_if_forked()
        reports.put(report)

    threading.Thread(target=send_reports, name="fleet-reports", daemon=True).start()
    threads = _Threads(attempts, board, deliver)
    while (orders := channel.receive()) is not None:
        _serve(orders, threads.start, attempts.cancel, channel)


def _show_steps(board: Board) -> None:
    """Writes on the board whose step the loop is running. asyncio has no public hook for that."""
    cell, cells, loop = board.join(as_loop=True), board.cells, asyncio.get_event_loop()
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


def run_on_loop(channel: Channel, attempts: Cancellable, board: Board | None) -> None:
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

    async def run(order: Order) -> None:
        if board:
            # The first step begins before the job is in its context.
            board.cells[1] = int(order[1])
        report = await attempts.run_async(order)
        while attempts.leaves_threads(order[1]):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)
        deliver(report)
        del running[order[1]]

    # A plain function would block every other job, so it gets a thread.
    threads = _Threads(attempts, board, lambda report: loop.call_soon_threadsafe(deliver, report))

    def start(order: Order) -> None:
        if attempts.is_async(order):
            running[order[1]] = loop.create_task(run(order))
        else:
            threads.start(order)

    def cancel(token: bytes) -> None:
        # Later, since a task that is cancelled before its first step would never report.
        if task := running.get(token):
            attempts.cancelled.add(token)
            loop.call_soon(task.cancel)
        attempts.cancel(token)

    def receive() -> None:
        if (orders := channel.receive()) is None:
            loop.remove_reader(channel.socket)
            closed.set_result(None)
        _serve(orders or [], start, cancel, channel)

    if board:
        _show_steps(board)
    loop.add_reader(channel.socket, receive)
    closed.add_done_callback(lambda _: loop.stop())
    while not closed.done():
        # Raised in a task that a job made, these leave the loop. The job still gets them when it resumes.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def run_on_executor(
    channel: Channel, attempts: Cancellable, executor: Executor, run: Callable[[Order], Report]
) -> None:
    def deliver(future: Future[Report]) -> None:
        try:
            channel.send(future.result())
        except BaseException as error:
            # A call never raises, so the executor has broken. That is a crash of this child.
            event(logging.ERROR, "executor_broken", f"the executor failed: {error!r}")
            os._exit(1)

    def start(order: Order) -> None:
        executor.submit(partial(run, order)).add_done_callback(deliver)

    while (orders := channel.receive()) is not None:
        _serve(orders, start, attempts.cancel, channel)
