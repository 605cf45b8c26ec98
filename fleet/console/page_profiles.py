"""The page's routes that read profiles, and change their settings."""

import json

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from fleet.admin.profiles import override_settings
from fleet.api.app import Fleet
from fleet.console.common import profile_in, redis_time, reply, run_plan
from fleet.console.page_summaries import Overview, profile_details
from fleet.coordinator import published_metrics
from fleet.errors import ConfigError
from fleet.model.settings import PROFILE_CHECKS


class ProfileRoutes:
    def __init__(self, app: Fleet, overview: Overview) -> None:
        self._app = app
        self._overview = overview
        self.routes = [
            Route("/profiles", self._profiles),
            Route("/profiles/{profile}", self._profile),
            Route("/profiles/{profile}/history", self._history),
            Route("/profiles/{profile}/pause", self._pause, methods=["POST"]),
            Route("/profiles/{profile}/resume", self._resume, methods=["POST"]),
            Route("/profiles/{profile}/budget", self._set_budget, methods=["POST"]),
        ]

    async def _profiles(self, request: Request) -> Response:
        return reply({"namespace": self._app.namespace, "profiles": await self._overview.read()})

    async def _profile(self, request: Request) -> Response:
        return reply(await profile_details(self._app, profile_in(request)))

    async def _history(self, request: Request) -> Response:
        points = await run_plan(self._app, published_metrics.read_history(self._app.namespace, profile_in(request)))
        return reply({"now": await redis_time(self._app), "step": published_metrics.POINT_SECONDS, "points": points})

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
        self._overview.invalidate()
        return reply({"done": True})
