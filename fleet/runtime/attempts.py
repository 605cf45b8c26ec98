"""Runs one job: from its payload to its report, whatever the task raises."""

import asyncio
import inspect
from collections.abc import Coroutine
from time import perf_counter_ns
from typing import Any

from fleet import current
from fleet.current import CurrentJob
from fleet.runtime import failures
from fleet.runtime.declared import DeclaredProfile, DeclaredTask
from fleet.runtime.messages import FAILED, SUCCEEDED, UNKNOWN, Order, Report, pack
from fleet.runtime.programs import Programs
from fleet.runtime.progress import Sink, Throttle


class Attempts:
    def __init__(self, profile: DeclaredProfile, programs: Programs, on_progress: Sink) -> None:
        self.programs = programs
        self._profile = profile.name
        self._tasks = {name.encode(): task for name, task in profile.tasks.items()}
        self._progress = Throttle(on_progress)

    def is_async(self, order: Order) -> bool:
        task = self._tasks.get(order[3])
        return task is not None and task.is_async

    def run(self, order: Order) -> Report:
        _, token, _, name, _, payload = order
        if (task := self._tasks.get(name)) is None:
            return UNKNOWN, token, 0, b"", False
        current.running.set(CurrentJob(self._profile, order, task.codec, self._progress.note))
        started, in_task = perf_counter_ns(), False
        try:
            args, kwargs = task.codec.decode_call(payload)
            in_task = True
            value = task.function(*args, **kwargs)
            # A plain wrapper around a coroutine function returns one too.
            if value is not None and inspect.iscoroutine(value):
                value = self.finish(value, token)
            in_task = False
            return self._succeeded(task, token, started, value)
        except BaseException as error:
            return self._failed(task, token, started, error, in_task)

    async def run_async(self, order: Order) -> Report:
        _, token, _, name, _, payload = order
        task = self._tasks[name]
        current.running.set(CurrentJob(self._profile, order, task.codec, self._progress.note))
        started, in_task = perf_counter_ns(), False
        try:
            args, kwargs = task.codec.decode_call(payload)
            in_task = True
            value = await task.function(*args, **kwargs)
            in_task = False
            return self._succeeded(task, token, started, value)
        except BaseException as error:
            return self._failed(task, token, started, error, in_task)

    def finish(self, coroutine: Coroutine[Any, Any, Any], token: bytes) -> Any:
        return asyncio.run(coroutine)

    def _succeeded(self, task: DeclaredTask, token: bytes, started: int, value: object) -> Report:
        if value is None:
            body = b"\xc0"
        else:
            body = task.codec.encode(value, f"the result of {task.name}") if task.settings.keep_result else b""
        return self._report(SUCCEEDED, token, started, body)

    def _failed(self, task: DeclaredTask, token: bytes, started: int, error: BaseException, in_task: bool) -> Report:
        body = pack(failures.describe(error, task.settings, in_task=in_task))
        return self._report(FAILED, token, started, body)

    def _report(self, kind: int, token: bytes, started: int, body: bytes) -> Report:
        self._progress.flush(token)
        return kind, token, (perf_counter_ns() - started) // 1000, body, self.programs.end(token)
