"""What `fleet top` shows: the fleet as Redis has it now, with the coordinator's metrics where they are fresh."""

import contextlib
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from fleet.admin.findings import worst_first
from fleet.admin.listing import Unreadable
from fleet.admin.profiles import readable_metrics
from fleet.api.app import Fleet
from fleet.coordinator import published_metrics
from fleet.coordinator.published_metrics import PublishedMetrics
from fleet.errors import StaleMetrics, UnknownProfile
from fleet.model.metrics import ProfileMetrics, WorkerInfo
from fleet.model.records import JobInfo, State
from fleet.store import published, workers

# Each job costs a round trip, so only a few are read, and only from the first few profiles.
_JOBS_READ = 20
_PROFILES_READ = 8
_RATE_SECONDS = 5.0


class ProfileRow(NamedTuple):
    metrics: ProfileMetrics
    published: PublishedMetrics | None
    # Jobs that succeeded or failed in a second. None in the first snapshot, unless a coordinator knows.
    rate: float | None


@dataclass(frozen=True)
class Snapshot:
    # Redis's time.
    at: datetime
    profiles: list[ProfileRow] = field(default_factory=list)
    workers: list[WorkerInfo] = field(default_factory=list)
    running: list[JobInfo] = field(default_factory=list)
    dead: list[JobInfo] = field(default_factory=list)
    unreadable: Unreadable = field(default_factory=dict)


class SnapshotReader:
    def __init__(self, app: Fleet) -> None:
        self._app = app
        self._ended: deque[tuple[float, dict[str, int]]] = deque()

    def read(self) -> Snapshot:
        """The profiles that are worst off come first."""
        app = self._app
        now, _ = app.backend.run(published.read(app.namespace, []))
        snapshot = Snapshot(datetime.fromtimestamp(now, UTC))
        profiles = sorted(app.backend.run(readable_metrics(app.backend, snapshot.unreadable)).values(), key=worst_first)
        found = app.backend.run(published_metrics.read(app.namespace, [profile.name for profile in profiles]))
        rates = self._rates(profiles)
        for profile in profiles:
            fresh, rate = None, rates.get(profile.name)
            with contextlib.suppress(StaleMetrics):
                fresh = published_metrics.fresh(found, profile.name)
                rate = float(fresh.values["completion_rate"] or 0) if rate is None else rate
            snapshot.profiles.append(ProfileRow(profile, fresh, rate))
            if profile.workers:
                with contextlib.suppress(UnknownProfile):
                    snapshot.workers.extend(app.backend.run(workers.list_workers(app.backend.keys(profile.name))))
        running = self._jobs("running", [profile.name for profile in profiles if profile.in_flight])
        dead = self._jobs("dead", [profile.name for profile in profiles if profile.dead])
        snapshot.workers.sort(key=lambda worker: (worker.profile, worker.name))
        snapshot.running.extend(job for job in running if job.state is State.RUNNING)
        snapshot.running.sort(key=lambda job: job.started_at or snapshot.at)
        snapshot.dead.extend(sorted(dead, key=lambda job: job.finished_at or snapshot.at, reverse=True))
        return snapshot

    def _jobs(self, which: str, names: list[str]) -> list[JobInfo]:
        names, found = names[:_PROFILES_READ], list[JobInfo]()
        for name in names:
            with contextlib.suppress(UnknownProfile):
                found += self._app.jobs(name, which, _JOBS_READ // len(names))
        return found

    def _rates(self, profiles: Iterable[ProfileMetrics]) -> dict[str, float]:
        now, ended = time.monotonic(), {p.name: p.succeeded + p.failed for p in profiles}
        while len(self._ended) > 1 and self._ended[1][0] <= now - _RATE_SECONDS:
            self._ended.popleft()
        then, before = self._ended[0] if self._ended else (0, {})
        self._ended.append((now, ended))
        return {name: max(0, count - before[name]) / (now - then) for name, count in ended.items() if name in before}
