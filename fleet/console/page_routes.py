"""The routes under /api/console: what the console's page reads, and the actions that it takes."""

import json
from dataclasses import asdict

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route

from fleet.admin.jobs import read_contents
from fleet.admin.profiles import override_settings
from fleet.api.app import Fleet
from fleet.console.common import profile_in, reply, run_plan
from fleet.console.page_data import Overview, job_details, job_row
from fleet.coordinator import published_metrics
from fleet.errors import ConfigError, FleetError
from fleet.model.settings import PROFILE_CHECKS
from fleet.store import published, workers

_PAGE_SIZE = 25


class PageRoutes:
    def __init__(self, app: Fleet) -> None:
        self._app = app
        self._overview = Overview(app)
        actions = {
            "/profiles/{profile}/pause": self._pause,
            "/profiles/{profile}/resume": self._resume,
            "/profiles/{profile}/budget": self._set_budget,
            "/jobs/{job}/retry": self._retry,
            "/jobs/{job}/discard": self._discard,
            "/jobs/{job}/cancel": self._cancel,
        }
        routes = [
            Route("/profiles", self._profiles),
            Route("/profiles/{profile}/history", self._history),
            Route("/profiles/{profile}/workers", self._workers),
            Route("/profiles/{profile}/jobs", self._jobs),
            Route("/jobs/{job}", self._job),
            *(Route(path, action, methods=["POST"]) for path, action in actions.items()),
        ]
        self.routes = [Mount("/api/console", routes=routes)]

    async def _now(self) -> float:
        return (await run_plan(self._app, published.read(self._app.namespace, [])))[0]

    async def _profiles(self, request: Request) -> Response:
        return reply({"namespace": self._app.namespace, "profiles": await self._overview.read()})

    async def _history(self, request: Request) -> Response:
        points = await run_plan(self._app, published_metrics.read_history(self._app.namespace, profile_in(request)))
        return reply({"now": await self._now(), "step": published_metrics.POINT_SECONDS, "points": points})

    async def _workers(self, request: Request) -> Response:
        listed = await run_plan(self._app, workers.list_workers(self._app.backend.keys(profile_in(request))))
        return reply({"rows": [asdict(worker) for worker in sorted(listed, key=lambda worker: worker.name)]})

    async def _jobs(self, request: Request) -> Response:
        which, cursor = request.query_params.get("state", "dead"), request.query_params.get("cursor")
        page = await self._app.aio.jobs(profile_in(request), which, _PAGE_SIZE, cursor)
        now = await self._now()
        rows = [job_row(info, now) for info in page]
        if which == "running":
            # Redis orders them by the end of their leases, so each renewal would shuffle the rows.
            rows.sort(key=lambda row: (-row["age"], row["id"]))
        return reply({"rows": rows, "cursor": page.cursor})

    async def _job(self, request: Request) -> Response:
        info = await self._app.job(request.path_params["job"]).aio.info()
        return reply(job_details(info, await run_plan(self._app, read_contents(self._app.backend, info))))

    async def _pause(self, request: Request) -> Response:
        return await self._override(request, "paused", True)

    async def _resume(self, request: Request) -> Response:
        return await self._override(request, "paused", None)

    async def _set_budget(self, request: Request) -> Response:
        try:
            budget = json.loads(await request.body())["budget"]
        except (ValueError, LookupError, TypeError, RecursionError, ClientDisconnect):
            raise ConfigError('send {"budget": 4}, or {"budget": null} for what the code declares') from None
        checked = None if budget is None else PROFILE_CHECKS["budget"]("the budget", budget)
        return await self._override(request, "budget", checked)

    async def _override(self, request: Request, setting: str, value: object) -> Response:
        changes, reset = ({}, [setting]) if value is None else ({setting: value}, [])
        await run_plan(self._app, override_settings(self._app.backend, profile_in(request), changes, reset))
        return self._done()

    async def _retry(self, request: Request) -> Response:
        await self._app.job(request.path_params["job"]).aio.retry()
        return self._done()

    async def _discard(self, request: Request) -> Response:
        await self._app.job(request.path_params["job"]).aio.discard()
        return self._done()

    async def _cancel(self, request: Request) -> Response:
        job = self._app.job(request.path_params["job"])
        if not await job.aio.cancel():
            raise FleetError(f"job {job.id} has already {await job.aio.status()}")
        return self._done()

    def _done(self) -> Response:
        self._overview.invalidate()
        return reply({"done": True})
