"""The page's routes that search for jobs, and act on all that a search finds."""

from itertools import islice
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fleet.admin import search
from fleet.admin.jobs import Page, is_dead_letter
from fleet.admin.listing import Unreadable, one_of_many
from fleet.api.app import Fleet
from fleet.console.common import PAGE_SIZE, cursor_in, profile_in, redis_time, reply, run_plan
from fleet.console.page_job_data import brief_error, job_row
from fleet.console.page_summaries import Overview
from fleet.model.job_query import JobFilters, JobQuery, job_query
from fleet.store import profiles
from fleet.transport.plans import Plan
from fleet.util import checks

_FILTERS = tuple(JobFilters.__annotations__)
_TIMES = ("since", "until")
# A request takes this many steps at most, and the page asks again for the rest. The first of a search takes fewer,
# since the page polls a search that one request can finish.
_MOST_STEPS, _MOST_FIRST_STEPS = 20, 5
_MOST_PROFILES = 20
_MOST_CAUSES = 200


class SearchRoutes:
    def __init__(self, app: Fleet, overview: Overview) -> None:
        self._app = app
        self._overview = overview
        self.routes = [
            Route("/jobs", self._in_all_profiles),
            Route("/profiles/{profile}/jobs", self._in_profile),
            Route("/profiles/{profile}/jobs/count", self._count),
            Route("/profiles/{profile}/jobs/causes", self._causes),
            Route("/profiles/{profile}/jobs/{action}", self._act, methods=["POST"]),
        ]

    def _find(self, query: JobQuery, limit: int, cursor: str | None) -> Plan[Page[dict[str, Any]]]:
        steps = _MOST_STEPS if cursor else _MOST_FIRST_STEPS
        page = yield from search.find_page(self._app.backend, query, limit, cursor, steps)
        rows = []
        for info in page:
            rows.append(job_row(info) | {"is_dead_letter": (yield from is_dead_letter(self._app.backend, info))})
        return Page(rows, page.cursor)

    async def _in_profile(self, request: Request) -> Response:
        plan = self._find(_query_in(request, profile_in(request)), _limit_in(request), cursor_in(request))
        page = await run_plan(self._app, plan)
        if request.query_params.get("state") == "running":
            # A scan gives them in no order.
            page.items.sort(key=lambda row: (row["started_at"] or row["submitted_at"], row["id"]))
        return reply({"rows": page.items, "cursor": page.cursor, "now": await redis_time(self._app)})

    async def _in_all_profiles(self, request: Request) -> Response:
        """Takes the profiles in the order of their names. A cursor is a name, a space, and that profile's cursor."""
        first, _, cursor = (cursor_in(request) or "").partition(" ")
        names = [name for name in await run_plan(self._app, profiles.names(self._app.namespace)) if name >= first]
        rows: list[dict[str, Any]] = []
        skipped: Unreadable = {}
        limit, following = _limit_in(request), None
        for place, name in enumerate(names):
            if len(rows) >= limit or place == _MOST_PROFILES:
                following = f"{name} "
                break
            plan = self._find(_query_in(request, name), limit - len(rows), cursor if cursor and name == first else None)
            if (page := await run_plan(self._app, one_of_many(name, plan, skipped))) is None:
                continue
            rows += page
            if page.cursor:
                following = f"{name} {page.cursor}"
                break
        return reply({"rows": rows, "cursor": following, "skipped": [*skipped], "now": await redis_time(self._app)})

    async def _count(self, request: Request) -> Response:
        """Also gives the times that it counted between. An action must send those, so that it takes no later job."""
        query = await run_plan(self._app, search.pin(self._app.backend, _query_in(request, profile_in(request))))
        times = {name: moment.isoformat() for name in _TIMES if (moment := getattr(query, name))}
        return reply({"count": await run_plan(self._app, search.count(self._app.backend, query)), "times": times})

    async def _causes(self, request: Request) -> Response:
        causes = await run_plan(self._app, search.causes(self._app.backend, _query_in(request, profile_in(request))))
        rows = [
            {name: getattr(cause, name) for name in ("id", "task", "count", "first_at", "last_at", "job_id")}
            | {"error": brief_error(cause.type, cause.message)}
            for cause in causes[:_MOST_CAUSES]
        ]
        sizes = {"total": len(causes), "jobs": sum(cause.count for cause in causes)}
        return reply({"rows": rows, "cursor": None, "now": await redis_time(self._app), **sizes})

    async def _act(self, request: Request) -> Response:
        """A few steps. The page sends the next cursor until there is none, or until its user stops it."""
        query, action = _query_in(request, profile_in(request)), request.path_params["action"]
        bulk = search.BulkAction(self._app.backend, query, action, cursor_in(request))
        for step in islice(bulk.steps(), _MOST_STEPS):
            await run_plan(self._app, step)
        self._overview.invalidate()
        return reply({"done": bulk.done, "cursor": bulk.cursor})


def _query_in(request: Request, profile: str) -> JobQuery:
    # A mistyped filter would widen the search, and so the action.
    checks.known_options("a search", request.query_params, ["state", "cursor", "limit", *_FILTERS])
    given = {name: value for name, value in request.query_params.items() if value}
    filters: dict[str, Any] = {name: given[name] for name in _FILTERS if name in given}
    return job_query(profile, given.get("state", "dead"), **filters)


def _limit_in(request: Request) -> int:
    """The page asks for fewer when it has part of a page already."""
    text = request.query_params.get("limit", str(PAGE_SIZE))
    return checks.count("limit", int(text) if text.isdecimal() and len(text) < 9 else text, 1, PAGE_SIZE)
