"""Runs each job on a thread. This is `executor="thread"`."""

from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from fleet.errors import FleetError
from fleet.executor import messages
from fleet.executor.activity_table import ActivityTable
from fleet.executor.attempts import Attempts
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.child.next_jobs import NextJobs
from fleet.executor.messages import PERMIT, TOKEN, Instruction, Report
from fleet.util.host import start_thread


class NoThread(FleetError):
    """The child cannot start even the threads that it needs for one job."""

    def __init__(self) -> None:
        super().__init__("the host lets it start no thread")


def no_thread_report(job: Instruction, threads: int) -> Report:
    return messages.report(messages.NO_THREAD, job[TOKEN], b"%d" % threads)


class JobThreads:
    """Grows to one thread for each job that is running. The supervisor bounds their number."""

    def __init__(
        self,
        attempts: Attempts,
        activity_table: ActivityTable | None,
        deliver: Callable[[Report], object],
        next_jobs: NextJobs | None = None,
    ) -> None:
        """With `next_jobs`, a thread goes straight on to the next reserved job."""
        self._next_jobs = next_jobs
        self._attempts = attempts
        self._activity_table = activity_table
        self._deliver = deliver
        self._jobs: SimpleQueue[Instruction] = SimpleQueue()
        # One item for each idle thread: appending to and popping from a list need no lock.
        self._idle: list[None] = []
        self._count = 0

    def add(self) -> bool:
        """Starts one more thread, and returns whether the host allowed it."""
        if started := start_thread(self._work, "fleet-job"):
            self._count += 1
            self._idle.append(None)
        return started

    def start(self, job: Instruction) -> None:
        if self._idle or self.add():
            self._idle.pop()
            self._jobs.put(job)
        else:
            self._deliver(no_thread_report(job, self._count))

    def _work(self) -> None:
        activity_table = self._activity_table
        cell = activity_table.add_thread() if activity_table else 0
        next_jobs, note_idle = self._next_jobs, partial(self._idle.append, None)
        job: Instruction | None = None
        while True:
            job = job or self._jobs.get()
            if activity_table:
                activity_table.cells[cell] = int(job[TOKEN])
            report = next_jobs.permit(self._attempts.run(job)) if next_jobs else self._attempts.run(job)
            # It must count as idle before another job can be sent for its slot, or that job would get a new thread.
            if not report[PERMIT]:
                note_idle()
            self._deliver(report)
            job = next_jobs.take(report, note_idle) if next_jobs else None
            # An idle thread must not keep a large result alive.
            del report


def serve(
    channel: Channel, attempts: CancellableAttempts, activity_table: ActivityTable | None, ready: Callable[[], None]
) -> None:
    reports: SimpleQueue[Report] = SimpleQueue()

    # Sending gives up the GIL. One thread that sends all the waiting reports saves a thread switch for each job.
    def send_reports() -> None:
        while True:
            channel.send(reports.get(), *(reports.get() for _ in range(reports.qsize())))

    def deliver(report: Report) -> None:
        channel.exit_if_forked()
        reports.put(report)

    threads = JobThreads(attempts, activity_table, deliver, attempts.next_jobs)
    if not (start_thread(send_reports, "fleet-reports") and threads.add()):
        raise NoThread
    ready()
    while attempts.obey_next(threads.start):
        pass
