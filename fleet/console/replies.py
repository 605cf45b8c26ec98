"""JSON replies, and the status that each error gets."""

import json

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fleet.errors import ConfigError, JobNotFound, NewerFormat, StaleMetrics, Unavailable, UnknownProfile

_STATUS = (
    ((StaleMetrics, Unavailable, NewerFormat), 503),
    ((UnknownProfile, JobNotFound), 404),
    ((ConfigError,), 400),
)


def reply(value: object, status: int = 200) -> Response:
    # Starlette's own encoding fails on the lone surrogates that an error's text may hold.
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")


def refusal(status: int, message: str) -> Response:
    return reply({"error": message}, status)


async def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = refusal(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    # What is left is an action on a job that has moved on.
    return refusal(next((status for kinds, status in _STATUS if isinstance(error, kinds)), 409), str(error))
