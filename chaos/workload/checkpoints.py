"""Long jobs that save each step, and go on from there after a snooze, an error, a crash or a deploy."""

import os
import random

from chaos.records import Kind
from chaos.workload.attempts import Attempt
from chaos.workload.common import PERSISTENT, declare, journals, setting
from fleet import Snooze, current_job

_STEPS = 8

checkpoints = declare("checkpoints")


def _state(number: int, step: int) -> tuple[int, bytes]:
    return step, random.Random(number * _STEPS + step).randbytes(60_000 if number % 10 == 9 else 100)


@checkpoints.task(**PERSISTENT)
def in_steps(number: int) -> int:
    job, journal = current_job(), journals["checkpoints"]
    assert job
    with Attempt("checkpoints", number) as attempt:
        done, _ = state = job.last_checkpoint or _state(number, 0)
        journal.note(Kind.RESTORED, number=number, extra=done, token=attempt.token)
        if state != _state(number, done):
            journal.note(Kind.DAMAGED, number=number)
        for step in range(done + 1, _STEPS + 1):
            # Some jobs outlast a freeze of their worker, and a few outlast even a long lease.
            attempt.work(setting.lease / 4 if attempt.dice >= 990 else setting.unit / 2 * (attempt.dice >= 920) or 0.04)
            job.checkpoint(_state(number, step))
            journal.note(Kind.SAVED, number=number, extra=step, token=attempt.token)
            if job.stopping or (step == 2 and attempt.dice % 3 == 0):
                raise Snooze(0.05)
            if step == 4 and attempt.dice % 7 == 0:
                raise ValueError("this step fails once")
            if step == 6 and attempt.dice % 50 == 1 and not setting.gentle:
                os._exit(1)
        return attempt.conclude()
