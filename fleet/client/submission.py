"""Plans that offer jobs to Redis, in batches, and turn its answers into jobs and errors."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from fleet.client.job import Job, Memory
from fleet.client.task_def import NewJob, TaskDef
from fleet.errors import CircuitOpen, QueueFull, SubmitError
from fleet.store import jobs
from fleet.transport.plans import Plan
from fleet.util.ids import new_ids

# If a submit took longer than this, the caller's deadline still counts from its start.
_ROUND_TRIP_SECONDS = 0.02


class SubmitResult(NamedTuple):
    jobs: list[Job[Any]]
    answer: jobs.Submitted
    # A time at which Redis had not yet seen the request.
    sent: float


def offer_plain(target: TaskDef, payload: bytes) -> Plan[Job[Any]]:
    """The commonest case of `offer`: one job, with no terms and nothing to remember."""
    keys, [short_id] = target.keys, new_ids(1)
    with target.backend.sender() as sender:
        plan = partial(jobs.push, keys, sender.next(), target.task, (short_id, payload))
        if not (yield from target.app.declaring(target.profile, plan)):
            raise _queue_full(target, "", [0], 1)
    return Job(target.app, keys, short_id)


def offer(
    target: TaskDef, new_jobs: Sequence[NewJob], terms: Mapping[str, object], started: float
) -> Plan[SubmitResult]:
    accepted: list[Job[Any]] = []
    shed: list[int] = []
    answer, keys, done = jobs.Submitted(), target.keys, 0
    keyed = any(new_job.key for new_job in new_jobs)
    try:
        while done < len(new_jobs):
            batch = batch_of(new_jobs, done, jobs.MAX_SUBMIT_WITH_TERMS if terms or keyed else jobs.MAX_SUBMIT)
            ids = new_ids(len(batch))
            with target.backend.sender() as sender:
                plan = partial(
                    jobs.submit,
                    keys,
                    sender.next(),
                    task=target.task,
                    jobs=[(short_id, new_job.payload) for short_id, new_job in zip(ids, batch, strict=True)],
                    behind=len(new_jobs) - done - len(batch),
                    terms={**terms, "keys": [new_job.key for new_job in batch]} if keyed else terms,
                )
                answer = yield from target.app.declaring(target.profile, plan)
            if answer.twin:
                return SubmitResult([Job(target.app, keys, answer.twin)], answer, started)
            if answer.breaker_open:
                raise CircuitOpen(f"the circuit breaker of profile {target.profile!r} is open")
            for place, letter in enumerate(answer.letters):
                if letter == jobs.ACCEPTED:
                    accepted.append(Job(target.app, keys, ids[place], _memory(target, batch[place], terms, started)))
                else:
                    shed.append(done + place)
            if len(answer.letters) < len(batch):
                raise _queue_full(target, "", [*shed, *range(done + len(answer.letters), len(new_jobs))], len(new_jobs))
            done += len(batch)
        if shed:
            raise _queue_full(target, "a key in ", shed, len(new_jobs))
    except SubmitError as error:
        error.accepted = accepted
        raise
    return SubmitResult(accepted, answer, started)


def _memory(target: TaskDef, new_job: NewJob, terms: Mapping[str, Any], started: float) -> Memory | None:
    fallback = target.settings.fallback
    if "deadline" not in terms:
        return Memory(target, new_job.payload, None) if fallback else None
    # Redis's deadline falls a moment after ours. Asked at this time, it agrees that the job has expired.
    began = (
        min(time.monotonic() + 0.002, started + _ROUND_TRIP_SECONDS) if "call" in terms else time.monotonic() + 0.002
    )
    return Memory(target, new_job.payload if fallback else None, began + terms["deadline"] / 1000)


def _queue_full(target: TaskDef, whose: str, shed: list[int], offered: int) -> QueueFull:
    what = "the job was shed" if offered == 1 else f"{len(shed):,} of {offered:,} jobs were shed"
    error = QueueFull(f"the queue of {whose}profile {target.profile!r} is full, so {what}")
    error.shed, error.shed_items = len(shed), shed
    return error


def batch_of(new_jobs: Sequence[NewJob], start: int, most: int) -> Sequence[NewJob]:
    """As many as one script call may take."""
    batch, size = new_jobs[start : start + most], 0
    for count, new_job in enumerate(batch):
        size += len(new_job.payload)
        if count and size > jobs.MAX_BYTES:
            return batch[:count]
    return batch
