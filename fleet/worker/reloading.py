"""Gives a worker's lanes the tasks of the code that its children run, and looks for tasks that have gone."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Collection, Iterable
from typing import Any

from fleet.errors import TaskTimeout
from fleet.executor import messages
from fleet.executor.child_process import AppSpec, ChildProcess
from fleet.executor.code_versions import Code, Tasks, Versions, describe
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.model.settings import TaskSettings
from fleet.util.log_events import event
from fleet.worker.consumer import Consumer

_LOOK_SECONDS = 1.0
_IMPORT_SECONDS = 600.0


class Reloader:
    def __init__(self, app_spec: AppSpec, consumers: Collection[Consumer]) -> None:
        self.versions = Versions(self._adopt)
        self._app_spec = app_spec
        self._consumers = consumers
        self._tasks: Tasks = {}
        self._missing: dict[Consumer, set[bytes]] = {}
        self._some_missing = asyncio.Event()

    def follow(self, consumer: Consumer) -> None:
        """For a lane that is new, and so has the tasks that this process imported."""
        self.versions.on_change.append(consumer.error_hooks.renew)
        if self._app_spec.spec and consumer.profile.name in self._tasks:
            self._update(consumer)

    def _adopt(self, tasks: Tasks) -> None:
        self._tasks = tasks
        for consumer in self._consumers:
            self._update(consumer)

    def _update(self, consumer: Consumer) -> None:
        profile, runner = consumer.profile, consumer.runner
        declared = {name.encode(): task for name, task in self._tasks.get(profile.name, {}).items()}
        for name, task in declared.items():
            if name not in runner.tasks or describe(runner.tasks[name]) != task:
                runner.tasks[name] = _as_described(profile, task)
        # A task that has gone keeps its entry, as its jobs may still be running.
        runner.known_tasks = " ".join(name.decode() for name in declared if not runner.tasks[name].missing_tool)
        missing = runner.tasks.keys() - declared
        for gone in map(bytes.decode, missing - self._missing.get(consumer, set())):
            message = f"the app no longer declares task {gone} of profile {profile.name}; its jobs wait until it does"
            event(logging.WARNING, "task_gone", message, profile=profile.name, task=gone)
            self._some_missing.set()
        self._missing[consumer] = missing
        consumer.poke()

    async def run(self) -> None:
        """No job starts a child for a task that the worker lacks, so nothing else would notice that it is back.

        It looks whenever a file has changed, and ever more rarely in case the cause lies elsewhere.
        """
        while True:
            await self._some_missing.wait()
            self._some_missing.clear()
            since, times = time.monotonic(), self._file_times()
            look_at = since + _LOOK_SECONDS
            while any(self._missing.values()) and not self._some_missing.is_set():
                await asyncio.sleep(_LOOK_SECONDS)
                now, before, times = time.monotonic(), times, self._file_times()
                if now >= look_at or any(before.get(path, changed) != changed for path, changed in times.items()):
                    look_at = now + (now - since)
                    with contextlib.suppress(OSError, TimeoutError):
                        await self._import_app()

    def _file_times(self) -> dict[str, float]:
        times = {stamp.path: 0.0 for stamp in self.versions.stamps.values() if stamp.path}
        for path in times:
            with contextlib.suppress(OSError):
                times[path] = os.stat(path).st_ctime
        return times

    async def _import_app(self) -> None:
        """In a child that runs no hook and no job."""
        started_at, gone = time.monotonic(), asyncio.Event()

        def on_reports(reports: Iterable[messages.Report]) -> None:
            for kind, _, _, body, _ in reports:
                if kind == messages.CODE:
                    self.versions.accept(Code.from_bytes(body), started_at)
                    child.kill()

        profile = next(iter(self._consumers)).profile.name
        child = ChildProcess(self._app_spec, profile, "import", on_reports, lambda cause: gone.set())
        try:
            async with asyncio.timeout(_IMPORT_SECONDS):
                await gone.wait()
        finally:
            child.kill()
            await gone.wait()


def _in_child(*args: object) -> None:
    """Takes the place of a function that only the children have loaded. A supervisor calls none."""


def _as_described(profile: ProfileDef, described: dict[str, Any]) -> TaskDef:
    options = described["options"] | {
        "retry_on": (TaskTimeout,) if described["retries_timeouts"] else (),
        "on_error": _in_child if described["has_on_error"] else None,
    }
    task = TaskDef(profile.registry, profile.name, TaskSettings(**options))
    task.is_async, task.tool = described["is_async"], described["tool"]
    return task
