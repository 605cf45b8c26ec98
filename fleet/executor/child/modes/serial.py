"""Runs one job at a time, on the main thread. This is `executor="process"`."""

import os
from collections.abc import Callable, Sequence

from fleet.executor import messages, permits
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.child.leftovers import Leftovers
from fleet.executor.child.stop_signal import StopSignal
from fleet.executor.messages import BUNDLE, KIND, LEFT_RUNNING, RUN, STOPPED, TOKEN, Instruction, Report


def serve(channel: Channel, attempts: CancellableAttempts, permit_pipe: int | None, ready: Callable[[], None]) -> None:
    attempts.channel = channel
    leftovers = Leftovers()
    StopSignal(channel, attempts, leftovers)
    if permit_pipe is not None:
        os.set_inheritable(permit_pipe, False)

    def run(job: Instruction) -> Report:
        report = attempts.run(job)
        if report[KIND] == STOPPED and leftovers.exist(job[TOKEN]):
            report = (*report[:LEFT_RUNNING], True)
        channel.send(report)
        return report

    ready()
    while (instructions := channel.receive()) is not None:
        # A notice may have come in one read with the job that it is about.
        if len(instructions) != 1 or instructions[0][KIND] != RUN:
            for instruction in instructions:
                attempts.take_notice(instruction)
        for instruction in instructions:
            if instruction[KIND] == RUN:
                run(instruction)
            elif instruction[KIND] == BUNDLE and permit_pipe is not None:
                _, jobs = instruction
                _run_bundle(channel, run, jobs, permit_pipe)


def _run_bundle(
    channel: Channel, run: Callable[[Instruction], Report], jobs: Sequence[Instruction], permit_pipe: int
) -> None:
    """A job is reported before the next one's permit is taken, so a crash or a kill can affect only one."""
    for job in jobs:
        report = run(job)
        if job is not jobs[-1] and (report[LEFT_RUNNING] or not permits.take(permit_pipe)):
            channel.send(messages.report(messages.BUNDLE_CUT))
            return
