"""Celery, with late acknowledgement and no result back end."""

import os
from collections.abc import Iterable

from celery import Celery

from bench.apps import work

app = Celery("bench", broker=os.environ["BENCH_URL"])
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_enable_remote_control=False)
task = app.task(work.noop, name="job")


def submit(numbers: Iterable[int]) -> None:
    # Holding one producer saves a trip to the pool for each job.
    with app.producer_or_acquire() as producer:
        for number in numbers:
            task.apply_async((number,), producer=producer)
