"""Submits flows, and reads and forgets each."""

import asyncio
import contextlib
import itertools
from typing import Any

from chaos import flow_plan
from chaos.flow_plan import Place
from chaos.producer.loops import Loops
from chaos.producer.reading import outcome_of
from chaos.records import Kind, Outcome, digest
from chaos.setting import PRODUCERS
from chaos.workload.common import journals, setting
from chaos.workload.everything import flows
from fleet import QueueFull, Unavailable

# Each producer submits a flow for so many of all the jobs that are offered, and has so many unfinished at most.
_JOBS_A_FLOW = 200
_MOST_FLOWS = 24


async def submit_flows(loops: Loops) -> None:
    numbers, unfinished = itertools.count(loops.index, PRODUCERS), set[int]()

    async def run(flow: int) -> None:
        # After Unavailable it may or may not be a flow. It is never offered again.
        with contextlib.suppress(Unavailable):
            await _run_flow(loops, Place(flow, flow_plan.WHOLE))
        unfinished.remove(flow)

    while not loops.stopping:
        if len(unfinished) < _MOST_FLOWS:
            unfinished.add(flow := next(numbers))
            loops.spawn(run(flow))
        await asyncio.sleep(_JOBS_A_FLOW / setting.rate)


async def _run_flow(loops: Loops, whole: Place) -> None:
    journal = journals[whole.profile]
    try:
        job = await flows.flow_of(whole.flow).aio.submit()
    except QueueFull:
        journal.note(Kind.SHED, number=whole.number)
        return
    journal.note(Kind.ACCEPTED, number=whole.number, extra=digest(job.id))
    outcome, value = await outcome_of(job)
    if not _is_right(whole.flow, outcome, value):
        journal.note(Kind.DAMAGED, number=whole.number)
    journal.note(Kind.OUTCOME, number=whole.number, detail=outcome)
    loops.note_progress()
    # So a message that comes late finds nothing left of its flow.
    await job.aio.forget()


def _is_right(flow: int, outcome: Outcome, value: Any) -> bool:
    if outcome == Outcome.FAILED:
        return bool(value.message.endswith(f"failed: {Place(flow, flow_plan.ABORT).number}"))
    return outcome != Outcome.SUCCEEDED or value == Place(flow, flow_plan.CLOSING).value
