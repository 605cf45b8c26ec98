"""Runs one job at a time, on the main thread. This is `executor="process"`."""

import os
from collections.abc import Callable, Sequence

from fleet.executor import messages, permits
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.messages import BUNDLE, KIND, LEFT_RUNNING, RUN, Instruction


def serve(channel: Channel, attempts: CancellableAttempts, permit_pipe: int | None, ready: Callable[[], None]) -> None:
    attempts.channel = channel
    if permit_pipe is not None:
        os.set_inheritable(permit_pipe, False)
    ready()
    while (instructions := channel.receive()) is not None:
        for instruction in instructions:
            if instruction[KIND] == RUN:
                channel.send(attempts.run(instruction))
            elif instruction[KIND] == BUNDLE and permit_pipe is not None:
                _, jobs = instruction
                _run_bundle(channel, attempts, jobs, permit_pipe)


def _run_bundle(channel: Channel, attempts: CancellableAttempts, jobs: Sequence[Instruction], permit_pipe: int) -> None:
    """A job is reported before the next one's permit is taken, so a crash or a kill can affect only one."""
    for job in jobs:
        channel.send(report := attempts.run(job))
        if job is not jobs[-1] and (report[LEFT_RUNNING] or not permits.take(permit_pipe)):
            channel.send(messages.report(messages.BUNDLE_CUT))
            return
