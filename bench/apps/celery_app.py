"""Celery, with late acknowledgement, and Redis as its result back end."""

from typing import Any

from celery import Celery

from bench.apps import tasks
from bench.apps.tasks import WORK

app = Celery("bench", broker=WORK.url, backend=WORK.url if WORK.keeps_results else None)
app.conf.update(
    task_acks_late=True,
    task_ignore_result=not WORK.keeps_results,
    worker_enable_remote_control=False,
    task_serializer=WORK.serializer,
    result_serializer=WORK.serializer,
    accept_content=[WORK.serializer],
)
task = app.task(tasks.plain, name="job")

# Holding one producer saves a trip to the pool for each job.
_producer = app.producer_pool.acquire()


def submit(number: int, value: Any) -> Any:
    # By default it would also write the arguments out as text, for its logs.
    return task.apply_async((number, value), producer=_producer, argsrepr="")


def result(handle: Any) -> Any:
    return handle.get()
