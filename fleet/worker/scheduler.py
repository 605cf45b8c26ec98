"""Submits the jobs of one profile's scheduled tasks. Every worker tries, and Redis lets one of them fire each tick."""

import asyncio
from collections.abc import Callable
from functools import partial

from fleet.client.backend import Backend
from fleet.client.schedules import tick
from fleet.engine.session import Session
from fleet.model.definitions import ProfileDef, TaskDef

# The longest wait between two checks of a schedule, in case another worker has declared a new one for the task.
_RECHECK_SECONDS = 30.0


class Scheduler:
    def __init__(self, backend: Backend, profile: ProfileDef, session: Session, stopping: Callable[[], bool]) -> None:
        self._backend = backend
        self._profile = profile
        self._session = session
        self._stopping = stopping
        self._first_waits: dict[TaskDef, float] = {}

    async def catch_up(self) -> None:
        """Fires what is due now. Await it before the first claim, or a `--burst` worker could miss those jobs."""
        self._first_waits = {task: await self._tick(task) for task in self._profile.scheduled_tasks}

    async def run(self) -> None:
        """Fires the later ticks, until the worker is stopping."""
        async with asyncio.TaskGroup() as group:
            for task, wait in self._first_waits.items():
                group.create_task(self._follow(task, wait))

    async def _follow(self, task: TaskDef, wait: float) -> None:
        while True:
            await asyncio.sleep(min(wait, _RECHECK_SECONDS))
            if self._stopping():
                return
            wait = await self._tick(task)

    async def _tick(self, task: TaskDef) -> float:
        """Submits a job if one is due, and returns the seconds until the next is."""
        wait, _ = await self._session.persist(partial(tick, self._backend, task))
        return wait
