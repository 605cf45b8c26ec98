"""The HTTP side. It does no work itself, so it stays quick however busy the workers are."""

from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from tasks import Place, Route, app, locate, plan

from fleet import Job, JobNotFound, QueueFull, State, TaskFailed, Unavailable

web = FastAPI()


class Planning(BaseModel):
    state: State
    route: Route | None
    error: str | None


@web.exception_handler(QueueFull)
@web.exception_handler(Unavailable)
async def busy(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "try again soon"}, 503, {"Retry-After": "5"})


@web.exception_handler(JobNotFound)
async def gone(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "no such route"}, 404)


@web.get("/places/{name}")
async def get_place(name: str) -> Place:
    try:
        # The task's deadline bounds this wait, even with no worker running.
        place = await locate.aio.call(name)
    except TaskFailed as error:
        raise HTTPException(502, str(error)) from error
    if place is None:
        raise HTTPException(404, "no such place")
    return place


@web.post("/routes", status_code=202)
async def start_route(stops: Annotated[list[Place], Body(min_length=1, max_length=2000)]) -> dict[str, str]:
    job = await plan.aio.submit(stops)
    return {"id": job.id}


@web.get("/routes/{id}")
async def get_route(id: str) -> Planning:
    job = await planning_job(id)
    info = await job.aio.info()
    route = await job.aio.result() if info.state is State.SUCCEEDED else None
    return Planning(state=info.state, route=route, error=info.error.message if info.error else None)


@web.delete("/routes/{id}")
async def cancel_route(id: str) -> dict[str, bool]:
    job = await planning_job(id)
    return {"cancelled": await job.aio.cancel()}


async def planning_job(id: str) -> Job[Route]:
    """`app.job` opens any job, so an id from outside is checked."""
    job = app.job(id)
    info = await job.aio.info()
    if (info.profile, info.task) != (plan.profile.name, plan.name):
        raise JobNotFound(id)
    return job
