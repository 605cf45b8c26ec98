"""Runs one job: from its payload to its report, whatever the task raises."""

import asyncio
import inspect
import threading
from collections.abc import Coroutine
from time import perf_counter_ns
from typing import Any

from fleet.client.profile import Profile
from fleet.client.task import Task
from fleet.records import ErrorInfo
from fleet.worker.child.programs import OwnChild, SharedChild
from fleet.worker.messages import FAILED, SUCCEEDED, UNKNOWN, Order, Report


class Attempts:
    def __init__(self, profile: Profile, programs: OwnChild | SharedChild) -> None:
        self._tasks = {name.encode(): task for name, task in profile.tasks.items()}
        self._programs = programs
        self._thread = threading.local()

    def is_async(self, order: Order) -> bool:
        task = self._tasks.get(order[2])
        return task is not None and task.is_async

    def run(self, order: Order) -> Report:
        token, _, name, _, payload = order
        if (task := self._tasks.get(name)) is None:
            return UNKNOWN, token, 0, b"", False
        self._programs.begin()
        started = perf_counter_ns()
        try:
            args, kwargs = task.target.codec.decode_call(payload)
            value = task.function(*args, **kwargs)
            # A plain wrapper around a coroutine function returns one too.
            if value is not None and inspect.iscoroutine(value):
                value = self._finish(value)
            return self._report(SUCCEEDED, token, started, _encode(task, value))
        except BaseException as error:
            return self._report(FAILED, token, started, _describe(error))

    async def run_async(self, order: Order) -> Report:
        token, _, name, _, payload = order
        task = self._tasks[name]
        self._programs.begin()
        started = perf_counter_ns()
        try:
            args, kwargs = task.target.codec.decode_call(payload)
            return self._report(
                SUCCEEDED, token, started, _encode(task, await task.function(*args, **kwargs))
            )
        except BaseException as error:
            return self._report(FAILED, token, started, _describe(error))

    def _finish(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """A thread keeps its loop from job to job, as clients that tasks cache are tied to it."""
        if not hasattr(self._thread, "loop"):
            self._thread.loop = asyncio.new_event_loop()
        return self._thread.loop.run_until_complete(coroutine)

    def _report(self, kind: int, token: bytes, started: int, body: bytes) -> Report:
        return kind, token, (perf_counter_ns() - started) // 1000, body, self._programs.left_running()


def _encode(task: Task[..., Any], value: object) -> bytes:
    if value is None:
        return b"\xc0"
    return task.target.codec.encode(value, f"the result of {task.name}") if task.settings.keep_result else b""


def _describe(error: BaseException) -> bytes:
    try:
        if error.__traceback__:
            error.__traceback__ = error.__traceback__.tb_next
        return ErrorInfo.of(error).to_bytes()
    except BaseException:
        return ErrorInfo(type(error).__name__, "the error could not be printed").to_bytes()
