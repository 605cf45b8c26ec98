"""The routes for Prometheus, KEDA and health checks. They read what the leader published, so all coordinators agree."""

import asyncio
import time

from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from fleet.api.app import Fleet
from fleet.console import prometheus_tasks
from fleet.console.common import profile_in, reply, run_plan
from fleet.console.prometheus import PublishedCollector
from fleet.console.prometheus_tasks import TasksAndSchedules
from fleet.coordinator import published_metrics
from fleet.coordinator.published_metrics import PublishedMetrics
from fleet.coordinator.publisher import Publisher
from fleet.errors import FleetError, StaleMetrics
from fleet.model import job_options
from fleet.store import profiles
from fleet.util import checks

# Prometheus gives up on a scrape after 10 s by default.
_TASKS_SECONDS = 5


class MetricsRoutes:
    def __init__(self, app: Fleet, publisher: Publisher) -> None:
        self._app = app
        self._publisher = publisher
        self.routes = [
            Route("/healthz", self._health),
            Route("/metrics", self._prometheus),
            Route("/api/metrics", self._of_all),
            Route("/api/metrics/{profile}", self._of_one),
        ]

    async def _health(self, request: Request) -> Response:
        passed_at = self._publisher.passed_at
        if passed_at is None or time.monotonic() - passed_at > published_metrics.STALE_SECONDS:
            return PlainTextResponse("unavailable\n", 503)
        return PlainTextResponse("ok\n")

    async def _read_all(self) -> tuple[list[str], dict[str, PublishedMetrics]]:
        if not (names := await run_plan(self._app, profiles.names(self._app.namespace))):
            raise StaleMetrics(f"namespace {self._app.namespace!r} has no profiles yet")
        return names, await run_plan(self._app, published_metrics.read(self._app.namespace, names))

    async def _prometheus(self, request: Request) -> Response:
        names, found = await self._read_all()
        if not (fresh := [name for name, each in found.items() if not each.stale]):
            raise StaleMetrics(f"no metrics were published in the last {published_metrics.STALE_SECONDS:g}s")
        tasks = zip(fresh, await asyncio.gather(*map(self._read_tasks, fresh)), strict=True)
        collector = PublishedCollector(names, found, {name: its for name, its in tasks if its})
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(await asyncio.to_thread(encode, collector), headers={"Content-Type": kind})

    async def _read_tasks(self, name: str) -> TasksAndSchedules | None:
        """These are too many to publish every second, so each scrape reads them. A lost shard must not fail it."""
        try:
            async with asyncio.timeout(_TASKS_SECONDS):
                return await run_plan(self._app, prometheus_tasks.read(self._app.backend.keys(name)))
        except (FleetError, TimeoutError):
            return None

    async def _of_all(self, request: Request) -> Response:
        """A worker has slots for each of its profiles, so workers that serve them all need the most, not the sum.

        That is unknown while any profile is stale.
        """
        domain = _domain_in(request)
        names, found = await self._read_all()
        each = {name: published_metrics.fresh(found, name) for name in names}
        desired = max(one.desired_workers(domain) for one in each.values())
        return reply({"desired_workers": desired, "profiles": {name: _flat(each[name], domain) for name in names}})

    async def _of_one(self, request: Request) -> Response:
        name, domain = profile_in(request), _domain_in(request)
        found = await run_plan(self._app, published_metrics.read(self._app.namespace, [name]))
        return reply({"profile": name} | _flat(published_metrics.fresh(found, name), domain))


def _domain_in(request: Request) -> str | None:
    # A mistyped parameter would scale one domain by the metrics of another.
    checks.known_options("this endpoint", request.query_params, ["domain"])
    return job_options.domain("the domain", request.query_params.get("domain") or None) or None


def _flat(found: PublishedMetrics, domain: str | None) -> dict[str, object]:
    if domain is None:
        return dict(found.values)
    # Fresh metrics leave out a domain that has no work and needs no workers, so these zeros are true.
    own = dict.fromkeys(published_metrics.DOMAIN_FIELDS, 0) | found.domains.get(domain, {})
    return {"domain": domain, **own, "updated_at": found.values["updated_at"]}
