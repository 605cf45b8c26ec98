"""RQ, which keeps nothing of a finished job."""

import os
from collections.abc import Iterable

from redis import Redis
from rq import Queue
from rq.rate_limit import RateLimit

from bench.apps import work
from bench.contenders import BUDGET

queue = Queue(connection=Redis.from_url(os.environ["BENCH_URL"]))
task, limit = (work.sleep, RateLimit("budget", BUDGET)) if work.KIND == "sleep" else (work.noop, None)


def submit(numbers: Iterable[int]) -> None:
    for number in numbers:
        queue.enqueue_call(task, (number,), result_ttl=0, rate_limit=limit)


def submit_many(numbers: Iterable[int]) -> None:
    if limit:
        # The batch call takes no limit.
        submit(numbers)
    else:
        queue.enqueue_many([Queue.prepare_data(task, (number,), result_ttl=0) for number in numbers])
