"""RQ."""

from collections.abc import Sequence
from typing import Any

from redis import Redis
from rq import Queue
from rq.rate_limit import RateLimit

from bench.apps import tasks
from bench.apps.tasks import FEATURE, WORK
from bench.work import BUDGET

queue = Queue(connection=Redis.from_url(WORK.url))
_limit = RateLimit("budget", BUDGET) if FEATURE == "budget" else None

# With no description, it would write the arguments out as text.
_OPTIONS = {"result_ttl": 3600 if WORK.keeps_results else 0, "description": "job"}


def submit(number: int, value: Any) -> Any:
    return queue.enqueue_call(tasks.plain, (number, value), rate_limit=_limit, **_OPTIONS)


def submit_many(calls: Sequence[tuple[int, Any]]) -> Any:
    return queue.enqueue_many([Queue.prepare_data(tasks.plain, call, **_OPTIONS) for call in calls])


def result(job: Any) -> Any:
    return job.latest_result(timeout=4).return_value


# The batch call takes no limit.
if _limit:
    del submit_many
