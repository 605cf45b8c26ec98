"""Tasks that are dispatched, and a task with no options, which takes a slot of their profile as it runs."""

import contextlib
import os
import time

from chaos.records import Kind
from chaos.setting import PROFILES
from chaos.workload.attempts import Attempt, beats
from chaos.workload.common import PERSISTENT, TIMES, declare, journals, setting
from fleet import Abort, LeaseLost, NoSlot, Slot, Snooze, Unavailable, current_job

callers = declare("callers")
defaults = declare("defaults")


def _length(attempt: Attempt) -> float:
    """Most are over before the engine hears of them."""
    return setting.unit * 1.5 if attempt.dice >= 995 else 0.3 if attempt.dice >= 950 else 0.03 * (attempt.dice % 2)


def _leave_if_told() -> None:
    """Nothing else can stop a job that runs in its caller, once its lease is lost."""
    job = current_job()
    if job and job.stopping:
        raise Snooze(0)


@callers.task(**PERSISTENT)
def in_caller(number: int) -> tuple[int, int]:
    with Attempt("callers", number) as attempt:
        for pause in beats(_length(attempt)):
            _leave_if_told()
            attempt.work(pause)
        return attempt.conclude(), number


@callers.task(**PERSISTENT)
async def on_callers_loop(number: int) -> tuple[int, int]:
    with Attempt("callers", number) as attempt:
        await attempt.work_async(_length(attempt))
        return attempt.conclude(), number


@callers.task(timeout=setting.unit * 2, **PERSISTENT)
def in_callers_child(number: int) -> tuple[int, int]:
    with Attempt("callers", number) as attempt:
        attempt.work(600 if attempt.first and 11 <= attempt.dice < 14 else _length(attempt))
        return attempt.conclude(), number


def hold(slot: Slot, profile: str, seconds: float) -> None:
    """Works under a slot whose HOLD has been written, until the time is up or the lease is lost."""
    for pause in beats(seconds):
        time.sleep(pause)
        if slot.lost:
            return
        journals[profile].note(Kind.ALIVE, token=slot.token)


# A soak could not tell the default hour of outcomes from a leak.
@defaults.task(**(TIMES if setting.gentle else {}))
def with_no_options(number: int) -> int:
    """Some fail, and some end their child at every attempt, with the whole budget of `callers` in their hands."""
    with Attempt("defaults", number) as attempt:
        crashes = 100 <= attempt.dice < 120 and not setting.gentle
        if "callers" in setting.profiles and (crashes or attempt.dice >= 900):
            _take_slot(PROFILES["callers"].budget if crashes else 1, crashes)
        if crashes:
            os._exit(1)
        attempt.work(0.2)
        if attempt.dice < 100:
            raise Abort(str(attempt.token))
        return attempt.token


def _take_slot(weight: int, crashes: bool) -> None:
    with contextlib.suppress(NoSlot, LeaseLost, Unavailable), callers.slot(wait=2, weight=weight) as slot:
        if not slot.lost:
            journals["callers"].note(Kind.HOLD, detail=weight, token=slot.token)
            if crashes:
                journals["callers"].note(Kind.ABANDONED, token=slot.token)
                os._exit(1)
            hold(slot, "callers", 0.1)
