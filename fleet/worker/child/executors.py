"""The three ways in which a child runs the orders that it receives. Each returns when the channel closes."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue

from fleet.worker.child.attempts import Attempts
from fleet.worker.child.channel import Channel
from fleet.worker.messages import Order, Report


def run_in_turn(channel: Channel, attempts: Attempts) -> None:
    while (orders := channel.receive()) is not None:
        for order in orders:
            channel.send([attempts.run(order)])


class _Threads:
    """Grows to one thread for each job that is running. The supervisor bounds their number."""

    def __init__(self, attempts: Attempts, deliver: Callable[[Report], object]) -> None:
        self._attempts = attempts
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
        while True:
            report = self._attempts.run(self._orders.get())
            self._idle.append(None)
            self._deliver(report)
            del report


def run_on_threads(channel: Channel, attempts: Attempts) -> None:
    reports: SimpleQueue[Report] = SimpleQueue()

    # Sending gives up the GIL. One thread that sends all that has gathered saves a switch for each job.
    def send_reports() -> None:
        while True:
            channel.send([reports.get(), *(reports.get() for _ in range(reports.qsize()))])

    threading.Thread(target=send_reports, name="fleet-reports", daemon=True).start()
    threads = _Threads(attempts, reports.put)
    while (orders := channel.receive()) is not None:
        for order in orders:
            threads.start(order)


def run_on_loop(channel: Channel, attempts: Attempts) -> None:
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    closed = loop.create_future()
    running: dict[bytes, asyncio.Task[None]] = {}
    reports: list[Report] = []

    def flush() -> None:
        channel.send(reports)
        reports.clear()

    def deliver(report: Report) -> None:
        if not reports:
            loop.call_soon(flush)
        reports.append(report)

    async def run(order: Order) -> None:
        deliver(await attempts.run_async(order))
        del running[order[0]]

    # A plain function would block every other job, so it gets a thread.
    threads = _Threads(attempts, lambda report: loop.call_soon_threadsafe(deliver, report))

    def receive() -> None:
        if (orders := channel.receive()) is None:
            loop.remove_reader(channel.socket)
            closed.set_result(None)
        for order in orders or ():
            if attempts.is_async(order):
                running[order[0]] = loop.create_task(run(order))
            else:
                threads.start(order)

    loop.add_reader(channel.socket, receive)
    closed.add_done_callback(lambda _: loop.stop())
    while not closed.done():
        # Raised in a task that a job made, these leave the loop. The job still gets them when it resumes.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


EXECUTORS = {"process": run_in_turn, "thread": run_on_threads, "async": run_on_loop}
