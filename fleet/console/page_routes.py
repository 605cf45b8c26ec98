"""The routes under /api/console, which belong to the console's page."""

from starlette.routing import Mount

from fleet.api.app import Fleet
from fleet.console.page_jobs import JobRoutes
from fleet.console.page_lists import ListRoutes
from fleet.console.page_profiles import ProfileRoutes
from fleet.console.page_search import SearchRoutes
from fleet.console.page_summaries import Overview


class PageRoutes:
    def __init__(self, app: Fleet) -> None:
        overview = Overview(app)
        routes = [
            *ProfileRoutes(app, overview).routes,
            *ListRoutes(app).routes,
            *SearchRoutes(app, overview).routes,
            *JobRoutes(app, overview).routes,
        ]
        self.routes = [Mount("/api/console", routes=routes)]
