"""One profile's workers on this host."""

import logging
import time
from collections.abc import Callable

from fleet.executor.child_process import describe_exit
from fleet.executor.gpus import GpuUser, Grant
from fleet.util.checks import show_duration
from fleet.util.log_events import event
from fleet.worker.worker_process import WorkerProcess

_FIRST_BACK_OFF = 0.5
_MAX_BACK_OFF = 30.0
# A worker that lived this long was not in a crash loop, so its death resets the back-off.
_STEADY_SECONDS = 60.0
# A worker counts as frozen once it has been silent for this long, and for two leases. Its jobs are then lost to it.
_FROZEN_SECONDS = 60.0


class WorkerGroup:
    def __init__(
        self, profile: str, start: Callable[[Grant | None], WorkerProcess], max_workers: int, gpus: GpuUser | None
    ) -> None:
        """`start` takes the worker's devices. `gpus` has a placement for each worker that fits on an idle host."""
        self.profile = profile
        self.workers: list[WorkerProcess] = []
        self._start = start
        self._max_workers = len(gpus.placements) if gpus else max_workers
        self._limit = "--max-workers" if self._max_workers == max_workers else "no more fit on the GPUs"
        self._gpus = gpus
        # A worker that has exited stays here until its children have gone too.
        self._grants: dict[WorkerProcess, Grant] = {}
        self._target = 0
        self._back_off = 0.0
        self._start_at = 0.0
        self._stopping = False

    def set_target(self, desired: int) -> None:
        if (target := min(desired, self._max_workers)) != self._target:
            capped = f" ({self._limit}; the metrics ask for {desired})" if desired > target else ""
            self._log(logging.INFO, "scaled", f"scaling from {self._target} to {target}{capped}", workers=target)
            self._target = target

    def maintain(self) -> None:
        self._reap()
        for worker in self._grants.keys() - self.workers:
            if self._gpus and not worker.has_left_processes():
                self._gpus.release(self._grants.pop(worker))
        if self._stopping:
            return
        staying = [worker for worker in self.workers if not worker.leaving]
        # The busiest workers are kept, and among equals those that have loaded, and then the oldest.
        staying.sort(key=lambda worker: (-worker.running, worker.loading, worker.started_at))
        active = [worker for worker in staying if not worker.draining]
        for worker in active[self._target :]:
            worker.drain()
            self._log(logging.INFO, "worker_draining", f"draining worker {worker.pid}", pid=worker.pid)
        # Draining workers are resumed before any is started. Otherwise long jobs would make processes pile up.
        missing = max(0, self._target - len(active))
        resumed = [worker for worker in staying if worker.draining][:missing]
        for worker in resumed:
            worker.resume()
            self._log(logging.INFO, "worker_recalled", f"worker {worker.pid} takes jobs again", pid=worker.pid)
        self._add(min(missing - len(resumed), self._max_workers - len(self.workers)))

    def stop(self, *, now: bool) -> None:
        self._stopping = True
        for worker in self.workers:
            worker.stop(now=now)

    def kill(self) -> None:
        for worker in self.workers:
            worker.kill()
            self._log(logging.WARNING, "worker_killed", f"worker {worker.pid} did not stop; killing it", pid=worker.pid)

    def _add(self, count: int) -> None:
        for _ in range(count if time.monotonic() >= self._start_at else 0):
            grant = None
            try:
                if self._gpus and not (grant := self._gpus.take()):
                    return
                worker = self._start(grant)
            except OSError as error:
                if self._gpus and grant:
                    self._gpus.release(grant)
                message = f"cannot start a worker: {error}; next try in {self._wait_longer()}"
                self._log(logging.ERROR, "worker_not_started", message)
                return
            self.workers.append(worker)
            if grant:
                self._grants[worker] = grant
            self._log(logging.INFO, "worker_spawned", f"started worker {worker.pid}", pid=worker.pid)

    def _reap(self) -> None:
        for worker in list(self.workers):
            if (status := worker.poll()) is None:
                self._kill_if_frozen(worker)
                continue
            self.workers.remove(worker)
            if self._stopping or (status == 0 and worker.report):
                continue
            if time.monotonic() - worker.started_at > _STEADY_SECONDS:
                self._back_off = 0
            message = f"worker {worker.pid} {describe_exit(status)}; none is started for {self._wait_longer()}"
            self._log(logging.WARNING, "worker_died", message, pid=worker.pid, status=status)

    def _kill_if_frozen(self, worker: WorkerProcess) -> None:
        if worker.report and worker.silent_for > max(_FROZEN_SECONDS, 2 * worker.report.lease):
            message = f"worker {worker.pid} has been frozen for {show_duration(round(worker.silent_for))}; killing it"
            self._log(logging.WARNING, "worker_frozen", message, pid=worker.pid)
            worker.kill()
            worker.silent_for = 0

    def _wait_longer(self) -> str:
        """Workers that die within one wait count as one failure."""
        now = time.monotonic()
        if now >= self._start_at or not self._back_off:
            self._back_off = min(_MAX_BACK_OFF, max(_FIRST_BACK_OFF, 2 * self._back_off))
        self._start_at = now + self._back_off
        return show_duration(self._back_off)

    def _log(self, level: int, name: str, message: str, **fields: object) -> None:
        event(level, name, f"profile {self.profile}: {message}", profile=self.profile, **fields)
