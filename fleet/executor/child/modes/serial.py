"""Runs one job at a time, on the main thread. This is `executor="process"`."""

import os
from collections.abc import Callable, Sequence

from fleet.executor import messages, tickets
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.messages import KIND, LEFT_RUNNING, RUN, STREAK, Instruction


def serve(channel: Channel, attempts: CancellableAttempts, ticket_pipe: int | None, ready: Callable[[], None]) -> None:
    attempts.channel = channel
    if ticket_pipe is not None:
        os.set_inheritable(ticket_pipe, False)
    ready()
    while (instructions := channel.receive()) is not None:
        for instruction in instructions:
            if instruction[KIND] == RUN:
                channel.send(attempts.run(instruction))
            elif instruction[KIND] == STREAK and ticket_pipe is not None:
                _, jobs = instruction
                _run_streak(channel, attempts, jobs, ticket_pipe)


def _run_streak(channel: Channel, attempts: CancellableAttempts, jobs: Sequence[Instruction], ticket_pipe: int) -> None:
    """A job is reported before the next one's ticket is taken, so a crash or a kill can affect only one."""
    for job in jobs:
        channel.send(report := attempts.run(job))
        if job is not jobs[-1] and (report[LEFT_RUNNING] or not tickets.take(ticket_pipe)):
            channel.send(messages.report(messages.STREAK_CUT))
            return
