"""The call that runs one batch, and what its report means for each job.

To an executor the call is one job, which goes by the token of its first. A call for one job is that job as it is. A
call for several has their envelopes in its own, and the body of its success lists an ItemReport for each. If it fails,
its jobs go back to Redis in two parts, so that each further call waits for the profile's limits.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleet.executor import messages
from fleet.executor.base import JobSpec
from fleet.executor.messages import FAILED, MEASURED, MEASURED_IN_BATCH, SPLIT, SUCCEEDED, Report
from fleet.model import envelope
from fleet.model.definitions import TaskDef

# The kind and the body of one job's report, or None if the job was left out and needs a call of its own.
ItemReport = tuple[int, bytes] | None

_ALONE = SPLIT, b"1"


class Spec(NamedTuple):
    """A JobSpec that keeps its payload. The engine drops that of a claim when the job starts."""

    token: bytes
    id: bytes
    task: bytes
    attempt: int
    payload: bytes
    failures: int
    has_checkpoint: bool
    resources: bytes
    isolated: bool
    slot: bytes

    @classmethod
    def of(cls, job: JobSpec) -> "Spec":
        return cls(
            job.token,
            job.id,
            job.task,
            job.attempt,
            job.payload,
            job.failures,
            job.has_checkpoint,
            job.resources,
            job.isolated,
            job.slot,
        )


def describe_batches(tasks: Mapping[bytes, TaskDef], *, waits: bool = True) -> str:
    """The batch tasks as the exchange takes them. Unless it `waits`, a batch is whatever is queued now."""
    return " ".join(
        f"{name.decode()} {batch.max_size} {round(batch.max_wait * 1000) if waits else 0}"
        for name, task in tasks.items()
        if (batch := task.settings.batch)
    )


def largest_batch(tasks: Mapping[bytes, TaskDef]) -> int:
    return max([batch.max_size for task in tasks.values() if (batch := task.settings.batch)], default=1)


def as_one_job(call: Sequence[Spec]) -> Spec:
    if len(call) == 1:
        return call[0]
    return call[0]._replace(
        payload=envelope.for_batch([(job.id, job.token, job.resources, job.payload) for job in call]),
        attempt=max([job.attempt for job in call]),
        failures=max([job.failures for job in call]),
        has_checkpoint=False,
    )


def to_run_alone(token: bytes) -> Report:
    kind, body = _ALONE
    return messages.report(kind, token, body)


def reports_of(tokens: Sequence[bytes], report: Report) -> list[Report]:
    """Takes the report of a call for these jobs, and returns that of each."""
    kind, _, call_us, body, left_running, _ = report
    if (count := len(tokens)) == 1:
        return [report]
    if kind == FAILED:
        items = [(SPLIT, b"%d" % size) for size in (count // 2, count - count // 2) for _ in range(size)]
    elif kind == SUCCEEDED:
        items = [item or _ALONE for item in messages.unpack(body)]
    else:
        items = [(kind, body)] * count
    # The first job gives back the start of a batch for which the function was not called.
    was_called = any(item[0] != MEASURED and item is not _ALONE for item in items)
    reports = []
    for at, (token, (kind, body)) in enumerate(zip(tokens, items, strict=True)):
        kind = MEASURED_IN_BATCH if kind == MEASURED and (at or was_called) else kind
        reports.append((kind, token, call_us, body, left_running and not at, 0))
    return reports
