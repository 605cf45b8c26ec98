"""Runs one job at a time, on the main thread. This is `executor="process"`."""

from collections.abc import Callable

from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.child.leftovers import Leftovers
from fleet.executor.child.stop_signal import StopSignal
from fleet.executor.messages import KIND, LEFT_RUNNING, STOPPED, TOKEN, Instruction


def serve(channel: Channel, attempts: CancellableAttempts, ready: Callable[[], None]) -> None:
    attempts.reads_channel = True
    leftovers, next_jobs = Leftovers(), attempts.next_jobs
    StopSignal(channel, attempts, leftovers)

    def run(job: Instruction | None) -> None:
        """Each job is reported before the next begins, so a crash or a kill can affect only one."""
        while job:
            report = attempts.run(job)
            if report[KIND] == STOPPED and leftovers.exist(job[TOKEN]):
                report = (*report[:LEFT_RUNNING], True, 0)
            channel.send(report := next_jobs.permit(report))
            job = next_jobs.take(report)

    ready()
    while attempts.wait_for_jobs():
        while attempts.to_start:
            run(attempts.to_start.popleft())
