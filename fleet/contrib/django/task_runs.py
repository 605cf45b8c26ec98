"""Runs a task of `django.tasks` as a Fleet task, and describes its job as a TaskResult. It needs Django 6.

A job has its task's own arguments. What `Task.using` can change goes in a header. Fleet drops both when a job
succeeds, and a TaskResult still has them, so the job's value holds them beside the task's.
"""

import dataclasses
import inspect
import json
import os
import socket
import traceback
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias

from django.conf import settings
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from fleet import CurrentJob, ErrorInfo, JobInfo, Snooze, State, current_job, errors
from fleet.codec import hints
from fleet.executor import django_jobs

HEADER = "django.tasks"

# Django's classes are generic only to a type checker.
AnyTask: TypeAlias = "Task[..., Any]"
AnyResult: TypeAlias = "TaskResult[Any, Any]"

# By module path. Only defining a task puts it here, so nothing that comes from Redis is ever imported.
defined: dict[str, AnyTask] = {}

_STATUSES = {State.RUNNING: TaskResultStatus.RUNNING, State.SUCCEEDED: TaskResultStatus.SUCCESSFUL}


def as_json(value: object) -> Any:
    """Django promises the same of every backend: arguments and results are what JSON makes of them."""
    return json.loads(json.dumps(normalize_json(value)))


def header_for(task: AnyTask, enqueued_at: datetime) -> str:
    run_after = task.run_after and task.run_after.isoformat()
    return json.dumps([task.backend, task.queue_name, task.priority, run_after, enqueued_at.isoformat()])


def _read_header(name: str, header: str | None) -> tuple[AnyTask, datetime | None]:
    """The task as it was enqueued, and when. A job from a schedule or from `fleet submit` has no header."""
    if header is None:
        return defined[name], None
    backend, queue_name, priority, run_after, enqueued_at = json.loads(header)
    run_after = run_after and datetime.fromisoformat(run_after)
    task = dataclasses.replace(
        defined[name], backend=backend, queue_name=queue_name, priority=priority, run_after=run_after
    )
    return task, datetime.fromisoformat(enqueued_at)


def new_result(
    task: AnyTask, job_id: str, args: Sequence[Any], kwargs: Mapping[str, Any], enqueued_at: datetime | None
) -> AnyResult:
    return TaskResult(
        task=task,
        id=job_id,
        status=TaskResultStatus.READY,
        enqueued_at=enqueued_at,
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=list(args),
        kwargs=dict(kwargs),
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def _update(result: AnyResult, **fields: object) -> None:
    """A TaskResult is frozen, and Django's own backends change one in this way."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def stored_result(
    info: JobInfo, args: Sequence[Any], kwargs: Mapping[str, Any], header: str | None, value: object = None
) -> AnyResult:
    result = new_result(_read_header(info.task, header)[0], info.id, args, kwargs, _local(info.submitted_at))
    _update(
        result,
        status=_STATUSES.get(info.state, TaskResultStatus.FAILED if info.state.ended else TaskResultStatus.READY),
        started_at=_local(info.started_at),
        last_attempted_at=_local(info.started_at),
        finished_at=_local(info.finished_at),
        errors=[_stored_error(info.error)] if info.error else [],
        worker_ids=_worker_ids(info.attempts, info.worker or ""),
        _return_value=value,
    )
    return result


def _local(moment: datetime | None) -> datetime | None:
    if moment is None or settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())


def _worker_ids(attempts: int, last: str) -> list[str]:
    """Django counts attempts by this list. Fleet knows only the last one's worker."""
    return [""] * (attempts - 1) + [last] if attempts else []


def _stored_error(error: ErrorInfo) -> TaskError:
    """Fleet stores no class for a timeout, a crash or a cancel, nor while a job waits for a retry."""
    own = error.type if hasattr(errors, error.type) else errors.TaskFailed.__name__
    path = error.exception["classes"][0] if error.exception else f"{errors.__name__}.{own}"
    return TaskError(exception_class_path=path, traceback=error.traceback or f"{error.type}: {error.message}")


class _Attempt:
    """One run of a task, with the TaskResult that its signals and its context get."""

    def __init__(self, job: CurrentJob, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._header, self.in_caller = job.headers.get(HEADER), job.in_caller
        task, enqueued_at = _read_header(job.task, self._header)
        self.result, now = new_result(task, job.id, args, kwargs, enqueued_at), timezone.now()
        workers = _worker_ids(job.attempt, f"{socket.gethostname()}:{os.getpid()}")
        _update(self.result, status=TaskResultStatus.RUNNING, started_at=now, last_attempted_at=now, worker_ids=workers)
        self.signal: dict[str, Any] = {"sender": type(task.get_backend()), "task_result": self.result}
        context: list[object] = [TaskContext(task_result=self.result)] if task.takes_context else []
        self.call: Callable[[], Any] = lambda: task.func(*context, *args, **kwargs)

    def succeeded(self, value: object) -> dict[str, Any]:
        """Returns the job's value, which has the arguments of `stored_result`."""
        result, value = self.result, as_json(value)
        _update(result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
        return {"value": value, "args": result.args, "kwargs": result.kwargs, "header": self._header}

    def failed(self, error: BaseException) -> None:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        errors = [TaskError(exception_class_path=path, traceback="".join(traceback.format_exception(error)))]
        _update(self.result, status=TaskResultStatus.FAILED, finished_at=timezone.now(), errors=errors)


def _begin(args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Attempt:
    job = current_job()
    assert job, "only a job runs this function"
    return _Attempt(job, args, kwargs)


def function_for(task: AnyTask) -> Callable[..., Any]:
    """The function that Fleet declares. A receiver's error is logged, and does not change the job's outcome."""

    def run(*args: Any, **kwargs: Any) -> dict[str, Any]:
        attempt = _begin(args, kwargs)
        task_started.send_robust(**attempt.signal)
        try:
            with django_jobs.plain_task(keep=not attempt.in_caller):
                returned = attempt.call()
            value = attempt.succeeded(returned)
        except Snooze:
            raise
        except BaseException as error:
            attempt.failed(error)
            task_finished.send_robust(**attempt.signal)
            raise
        task_finished.send_robust(**attempt.signal)
        return value

    async def run_async(*args: Any, **kwargs: Any) -> dict[str, Any]:
        attempt = _begin(args, kwargs)
        await task_started.asend_robust(**attempt.signal)
        try:
            async with django_jobs.coroutine_task(keep=not attempt.in_caller):
                returned = await attempt.call()
            value = attempt.succeeded(returned)
        except Snooze:
            raise
        except BaseException as error:
            attempt.failed(error)
            await task_finished.asend_robust(**attempt.signal)
            raise
        await task_finished.asend_robust(**attempt.signal)
        return value

    function = run_async if inspect.iscoroutinefunction(task.func) else run
    # With the task's signature, arguments are checked at `enqueue`, and an old worker leaves a job that it cannot call.
    signature = hints.signature(task.func, follow_wrapped=False)
    given = [each for name, each in signature.parameters.items() if not (task.takes_context and name == "context")]
    function.__signature__ = signature.replace(parameters=given)  # type: ignore[union-attr]
    return function
