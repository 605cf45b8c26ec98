"""The page's routes for a profile's lists of other things than jobs."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fleet.admin import schedules, usage
from fleet.admin.tasks import task_metrics, with_known_counts
from fleet.api.app import Fleet
from fleet.console.common import PAGE_SIZE, cursor_in, profile_in, redis_time, reply, run_plan
from fleet.store import workers

# Reading more keys than this takes several scripts, so the page does it only when it is asked to.
_MOST_KEYS_POLLED = 2000
_OF_SCHEDULE = ("name", "task", "cron", "every", "timezone", "next_tick", "last_tick", "last_job", "last_success")


class ListRoutes:
    def __init__(self, app: Fleet) -> None:
        self._app = app
        self.routes = [
            Route("/profiles/{profile}/workers", self._workers),
            Route("/profiles/{profile}/tasks", self._tasks),
            Route("/profiles/{profile}/keys", self._keys),
            Route("/profiles/{profile}/holders", self._holders),
            Route("/profiles/{profile}/windows", self._windows),
            Route("/profiles/{profile}/schedules", self._schedules),
        ]

    async def _list(self, rows: Iterable[Mapping[str, object]], cursor: str | None = None, **more: object) -> Response:
        return reply({"rows": list(rows), "cursor": cursor, "now": await redis_time(self._app), **more})

    async def _workers(self, request: Request) -> Response:
        listed = await run_plan(self._app, workers.list_workers(self._app.backend.keys(profile_in(request))))
        return await self._list(map(asdict, sorted(listed, key=lambda worker: worker.name)))

    async def _tasks(self, request: Request) -> Response:
        tasks = await run_plan(self._app, task_metrics(self._app.backend, profile_in(request)))
        return await self._list(asdict(task) | counts for task, counts in with_known_counts(tasks))

    async def _keys(self, request: Request) -> Response:
        found, seen, total = await run_plan(
            self._app, usage.busiest_keys(self._app.backend, profile_in(request), PAGE_SIZE)
        )
        return await self._list(
            (key._asdict() for key in found), seen=seen, total=total, costly=total > _MOST_KEYS_POLLED
        )

    async def _holders(self, request: Request) -> Response:
        plan = usage.list_slot_holders(self._app.backend, profile_in(request), PAGE_SIZE, cursor_in(request))
        page = await run_plan(self._app, plan)
        return await self._list((holder._asdict() for holder in page), page.cursor)

    async def _windows(self, request: Request) -> Response:
        page = await run_plan(self._app, usage.list_buffers(self._app.backend, profile_in(request), cursor_in(request)))
        return await self._list((buffer._asdict() for buffer in page), page.cursor)

    async def _schedules(self, request: Request) -> Response:
        backend = self._app.backend
        page = await run_plan(
            self._app, schedules.list_schedules(backend, profile_in(request), PAGE_SIZE, cursor_in(request))
        )
        described = (schedules.describe(backend, profile, stored) for profile, stored in page)
        return await self._list(
            ({name: getattr(info, name) for name in _OF_SCHEDULE} for info in described), page.cursor
        )
