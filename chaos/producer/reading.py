"""Reads a job's outcome or its stream, through any outage, and records what came."""

import asyncio
from typing import Any

from chaos.records import Kind, Outcome
from chaos.workload.common import journals
from chaos.workload.everything import large, streams
from fleet import Job, JobCancelled, JobExpired, JobNotFound, ResultNotKept, StreamBroken, TaskFailed, Unavailable


async def outcome_of(job: Job[Any]) -> tuple[Outcome, Any]:
    """With its value, or its error if it failed."""
    while True:
        try:
            return Outcome.SUCCEEDED, await job.aio.result()
        except Unavailable:
            await asyncio.sleep(0.5)
        except JobNotFound:
            return Outcome.NOT_FOUND, None
        except ResultNotKept:
            return Outcome.VALUE_GONE, None
        except JobCancelled:
            return Outcome.CANCELLED, None
        except JobExpired:
            return Outcome.EXPIRED, None
        except TaskFailed as error:
            return Outcome.CRASHED if error.type == "WorkerCrashed" else Outcome.FAILED, error


async def record_outcome(profile: str, number: int, job: Job[Any]) -> None:
    outcome, value = await outcome_of(job)
    journal, token = journals[profile], 0
    if outcome == Outcome.SUCCEEDED:
        token, is_whole = _examine(profile, number, value)
        if not is_whole:
            journal.note(Kind.DAMAGED, number=number)
    elif outcome == Outcome.FAILED and value.type == "Abort":
        token = int(value.message)
    journal.note(Kind.OUTCOME, number=number, detail=outcome, token=token)


def _examine(profile: str, number: int, value: Any) -> tuple[int, bool]:
    """The token of the attempt that returned the value, and whether the rest of it is what this job must return."""
    if profile == "streams":
        token, positions = value[0][0], range(streams.length_of(number))
        return token, value == [(token, each, streams.filling_of(number, each)) for each in positions]
    if profile in ("large", "batches"):
        return value[0], value[1] == (large.result_of(number) if profile == "large" else number)
    return value, True


async def record_stream(number: int, job: Job[Any]) -> None:
    """Some readers are slow, so that the task waits for them."""
    journal, position = journals["streams"], 0
    while True:
        try:
            async with job.aio.stream(start=position) as stream:
                async for token, place, filling in stream:
                    journal.note(Kind.READ, number=number, extra=place, token=token)
                    if filling != streams.filling_of(number, place):
                        journal.note(Kind.DAMAGED, number=number)
                    position += 1
                    await asyncio.sleep(0.03 * (number % 5 == 0))
            return journal.note(Kind.READ_ALL, number=number, extra=streams.length_of(number))
        except Unavailable:
            await asyncio.sleep(0.5)
        except StreamBroken:
            return journal.note(Kind.BROKEN, number=number)
        except (JobCancelled, JobExpired, JobNotFound, ResultNotKept, TaskFailed):
            # The job's outcome is judged apart.
            return None
