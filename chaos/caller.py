"""Competes with the workers for slots: it holds them through `slot()`, and dispatches jobs in three ways."""

import asyncio
import contextlib
import itertools
import random
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from chaos import records
from chaos.records import Kind, digest
from chaos.setting import PROFILES
from chaos.workload.common import journals, setting
from chaos.workload.everything import app, callers
from fleet import Admission, LeaseLost, NoSlot, ResultTimeout, TaskFailed, Unavailable

_HELD = ("tenants", "processes", "weighted", "metered")

Dispatch = Callable[[int], Admission[tuple[int, int]]]


def _hold_slots(name: str, stop: threading.Event) -> None:
    journal, limits, chance = journals[name], PROFILES[name], random.Random(setting.number)
    # While a caller waits for a slot, workers reserve nothing.
    while not stop.wait(0.5 if limits.reserves else 0.1):
        weight = chance.choice([1, 2, 5, limits.budget]) if name == "weighted" else 1
        cost = {quota: chance.randint(0, amount // 4) for quota, amount in limits.quotas.items()}
        slot = app.profiles[name].slot(wait=1, weight=weight, cost=cost)
        with contextlib.suppress(NoSlot, LeaseLost, Unavailable), slot:
            if slot.lost:
                continue
            lengths = [0.05, 0.1] if weight == limits.budget else [0.05, 0.1, 0.2, 1.5]
            opening = journal.pack(Kind.HOLD, detail=weight, token=slot.token)
            journal.write(opening, *journal.pack_costs(slot.token, cost.values()))
            callers.hold(slot, name, setting.unit * chance.choice(lengths))


def _dispatch_jobs(dispatch: Dispatch, numbers: Iterator[int], stop: threading.Event) -> None:
    """It may be killed at any time, so its jobs are judged by their last attempts and by Fleet's totals."""
    journal = journals["callers"]
    while not stop.wait(0.05):
        journal.note(Kind.DUE, number=(number := next(numbers)))
        with contextlib.suppress(Unavailable, TaskFailed, ResultTimeout, LeaseLost):
            admission = dispatch(number)
            assert admission.job
            journal.note(Kind.ACCEPTED, number=number, extra=digest(admission.job.id))
            if admission.admitted:
                journal.note(Kind.DISPATCHED, number=number)
            value = admission.result if admission.admitted else admission.job.result(setting.unit)
            if not value or value[1] != number:
                journal.note(Kind.DAMAGED, number=number)


def _dispatch_on_a_loop(number: int) -> Admission[tuple[int, int]]:
    return asyncio.run(callers.on_callers_loop.aio.dispatch(number))


def main() -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    loops = [partial(_hold_slots, name) for name in _HELD if name in setting.profiles]
    if "callers" in setting.profiles:
        used = (record.number for record in records.read(journals["callers"].path))
        numbers = itertools.count(max(used, default=0) + 1)
        ways: list[Dispatch] = [callers.in_caller.dispatch, callers.in_callers_child.dispatch, _dispatch_on_a_loop]
        loops += [partial(_dispatch_jobs, way, numbers) for way in ways]
    with ThreadPoolExecutor(len(loops) or 1) as pool:
        running = [pool.submit(loop, stop) for loop in loops]
        for each in running:
            each.add_done_callback(lambda _: stop.set())
        for each in running:
            each.result()
    stop.wait()


if __name__ == "__main__":
    main()
