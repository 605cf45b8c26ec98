"""The page's routes that read one job, and act on it."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fleet.admin import flows, jobs
from fleet.api.app import Fleet
from fleet.client.job import Job
from fleet.console.common import redis_time, reply, run_plan
from fleet.console.page_job_data import flow_part, job_details, job_row
from fleet.console.page_summaries import Overview
from fleet.errors import FleetError


class JobRoutes:
    def __init__(self, app: Fleet, overview: Overview) -> None:
        self._app = app
        self._overview = overview
        self.routes = [
            Route("/jobs/{job}", self._details),
            Route("/jobs/{job}/state", self._state),
            Route("/jobs/{job}/flow", self._flow),
            Route("/jobs/{job}/retry", self._retry, methods=["POST"]),
            Route("/jobs/{job}/discard", self._discard, methods=["POST"]),
            Route("/jobs/{job}/cancel", self._cancel, methods=["POST"]),
            Route("/jobs/{job}/forget", self._forget, methods=["POST"]),
        ]

    def _job(self, request: Request) -> Job[Any]:
        return self._app.job(request.path_params["job"])

    async def _state(self, request: Request) -> Response:
        """What the page polls. It leaves out the arguments, which may be megabytes."""
        info = await self._job(request).aio.info()
        why = await run_plan(self._app, jobs.why_it_waits(self._app.backend, info))
        is_dead = await run_plan(self._app, jobs.is_dead_letter(self._app.backend, info))
        return reply(
            job_row(info) | {"is_dead_letter": is_dead, "why_it_waits": why, "now": await redis_time(self._app)}
        )

    async def _details(self, request: Request) -> Response:
        info, backend = await self._job(request).aio.info(), self._app.backend
        contents = await run_plan(self._app, jobs.read_contents(backend, info))
        attempts = await run_plan(self._app, jobs.read_attempts(backend, info.id))
        flow = await run_plan(self._app, flows.find_flow(backend, info.id))
        return reply(job_details(info, contents, attempts) | {"step_of": flow})

    async def _flow(self, request: Request) -> Response:
        outline = await run_plan(self._app, flows.outline_flow(self._app.backend, self._job(request).id, whole=False))
        return reply({"outline": outline and flow_part(outline)})

    async def _chosen(self, request: Request) -> Job[Any]:
        """An id that the user's code chose may by now belong to a later job than the one that the page showed."""
        job, shown = self._job(request), request.query_params.get("submitted_at")
        if shown and shown != str(round((await job.aio.info()).submitted_at.timestamp() * 1000)):
            raise FleetError(f"job {job.id} has been submitted again since it was shown, so nothing was done")
        return job

    async def _retry(self, request: Request) -> Response:
        await (await self._chosen(request)).aio.retry()
        return self._done()

    async def _discard(self, request: Request) -> Response:
        await (await self._chosen(request)).aio.discard()
        return self._done()

    async def _forget(self, request: Request) -> Response:
        await (await self._chosen(request)).aio.forget()
        return self._done()

    async def _cancel(self, request: Request) -> Response:
        job = await self._chosen(request)
        if not await job.aio.cancel():
            raise FleetError(f"job {job.id} has already {await job.aio.status()}")
        return self._done()

    def _done(self) -> Response:
        self._overview.invalidate()
        return reply({"done": True})
