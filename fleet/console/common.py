"""What the routes share: reaching Redis, JSON replies, and the HTTP status of each error."""

import json
from datetime import datetime

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fleet.api.app import Fleet
from fleet.api.profile import profile_name
from fleet.client.wait_modes import AWAITING
from fleet.errors import ConfigError, JobNotFound, NewerFormat, StaleMetrics, Unavailable, UnknownProfile
from fleet.store import published
from fleet.transport.plans import Plan, T

PAGE_SIZE = 25

_STATUS = (
    ((StaleMetrics, Unavailable, NewerFormat), 503),
    ((UnknownProfile, JobNotFound), 404),
    ((ConfigError,), 400),
)


async def run_plan(app: Fleet, plan: Plan[T]) -> T:
    """Uses the app's connections and not the publisher's, so that no number of requests can delay publishing."""
    return await AWAITING.plan(app.backend, plan)


async def redis_time(app: Fleet) -> float:
    """The page works out ages from this, so that the browser's clock does not count."""
    return (await run_plan(app, published.read(app.namespace, [])))[0]


def profile_in(request: Request) -> str:
    return profile_name(request.path_params["profile"])


def cursor_in(request: Request) -> str | None:
    return request.query_params.get("cursor") or None


def reply(value: object, status: int = 200) -> Response:
    """A datetime becomes seconds since 1970."""
    # Starlette's own encoding fails on the lone surrogates that an error's text may hold.
    text = json.dumps(value, separators=(",", ":"), default=datetime.timestamp)
    return Response(text, status, media_type="application/json")


def error_reply(status: int, message: str) -> Response:
    return reply({"error": message}, status)


async def handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = error_reply(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    # Any other error is from an action on a job whose state has changed meanwhile, which is a conflict.
    return error_reply(next((status for kinds, status in _STATUS if isinstance(error, kinds)), 409), str(error))
