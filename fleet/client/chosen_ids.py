"""What a submit does when Redis answers that the id which the caller chose is taken."""

import time
from collections.abc import Callable, Container

from fleet.client.backend import Backend
from fleet.errors import IdConflict
from fleet.store import formats, jobs
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, pause

_PAUSE_SECONDS = 0.02


def find_holder(
    backend: Backend, keys: Keys, short_id: str, tasks: Container[str], offer: Callable[[], Plan[jobs.Submitted]]
) -> Plan[jobs.Submitted]:
    """Replies TAKEN if a job of one of these `tasks` has the id. If none has it any more, it offers the job again.

    A job that was cancelled and forgotten keeps its id until its worker has stopped the work, which is soon.
    """
    job_id, give_up = formats.job_id(keys.profile, short_id), time.monotonic() + backend.timeout
    while (holder := (yield from jobs.inspect(keys, short_id))) is None:
        if (reply := (yield from offer())).letters != jobs.TAKEN:
            return reply
        if time.monotonic() > give_up:
            raise IdConflict(
                f"the work of the last job with the id {job_id} has not stopped yet; try again in a moment"
            )
        yield pause(_PAUSE_SECONDS)
    if holder.task not in tasks:
        raise IdConflict(
            f"the id {job_id} belongs to a job of task {holder.task!r}; all the tasks of a profile share its ids,"
            " so put the task's name in the id"
        )
    return jobs.Submitted(jobs.TAKEN)
