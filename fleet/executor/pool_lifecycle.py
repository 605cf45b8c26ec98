"""The life of a pool's children: launching, retiring and killing them. pool.py gives them their jobs."""

import asyncio
import logging
import time
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fleet.executor import messages
from fleet.executor.base import ExecutorOwner, JobExecutor
from fleet.executor.child_process import AppSpec, ChildProcess
from fleet.executor.code_versions import Code, Versions
from fleet.executor.gpus import GpuUser
from fleet.executor.loads import Loads
from fleet.executor.messages import Report
from fleet.executor.pool_children import Child, Children, IdleChildren
from fleet.model.definitions import ProfileDef
from fleet.util.host import reuse_large_buffers
from fleet.util.log_events import event

DEFAULT_GRACE = 25.0
DEFAULT_MAX_IDLE = 300.0
# A child with no start-up hook counts as loading only after this long.
_BRIEF_START_SECONDS = 1.0
# Warm children that keep dying this soon after they have loaded, with no job, are replaced ever later, up to this.
_EARLY_DEATH_SECONDS = 30.0


class ChildLimits(NamedTuple):
    jobs: int | None = None
    memory: int | None = None
    idle: float = DEFAULT_MAX_IDLE


class PoolConfig(NamedTuple):
    app_spec: AppSpec
    profile: ProfileDef
    # How long the other jobs of a child may run on when one of its jobs cannot be stopped.
    grace: float = DEFAULT_GRACE
    limits: ChildLimits = ChildLimits()
    # Whether it may be given reserved jobs.
    reserves: bool = False
    # The devices for its children, if the profile has `gpus` and the pool is a worker's.
    gpus: GpuUser | None = None
    # Called soon after a child that may hold a model has started, become ready or gone, or its GPUs have changed.
    on_children_changed: Callable[[], None] = lambda: None


class ChildLifecycle(JobExecutor):
    def __init__(self, config: PoolConfig, owner: ExecutorOwner) -> None:
        self._app_spec, profile, self._limits = config.app_spec, config.profile, config.limits
        # Without permits, the supervisor sends each reserved job when its turn comes. A child with permits would run
        # past its limits.
        self._has_permits = config.reserves and not (self._limits.jobs or self._limits.memory or profile.own_executor)
        self._loop = asyncio.get_running_loop()
        self._profile = profile.name
        self._mode = profile.executor
        self._owner = owner
        self._versions = config.app_spec.versions or Versions()
        self._versions.on_change.append(self._retire_ready)
        self._idle = IdleChildren(self, config.limits.idle)
        self._children = Children(
            profile.name, self._launch, self._may_hold_another, self._idle.shrink_larger_pools, config.gpus
        )
        self._loads = Loads(profile, config.app_spec.import_seconds, config.limits.jobs)
        self._on_children_changed = config.on_children_changed
        # These are for a caller's pool, whose children all see the caller's GPUs. A worker calls `allow`.
        self._most_children = 1 if profile.settings.gpus else profile.settings.budget
        self._warm = 0
        self._keeps_warm = True
        self._worker_stopping = False
        self._warm_timer: asyncio.TimerHandle | None = None
        self._warm_after = self._warm_pause = 0.0
        self._gpus = config.gpus
        if self._gpus:
            self._gpus.on_change = self._children_changed
        # The children that can take a job now.
        self._open: list[Child] = []
        reuse_large_buffers()

    @property
    def size(self) -> int:
        return len(self._children.living)

    @property
    def empty(self) -> bool:
        return not self._children.living

    @property
    def starting(self) -> bool:
        return bool(self._children.starting)

    @property
    def ready(self) -> int:
        """How many children have loaded, and will take more jobs."""
        return sum(child.ready and (not child.retiring or child in self._open) for child in self._children.living)

    @property
    def loading(self) -> str:
        """While its warm children or its first are not ready, a clause such as "0 of 2 children are ready", or ""."""
        brief = 0 if self._loads.may_have_model else _BRIEF_START_SECONDS
        is_starting = any(time.monotonic() - child.started_at >= brief for child in self._children.starting)
        wanted = max(self._warm, int(is_starting))
        return f"{self.ready} of {wanted} children are ready" if wanted and self.ready < wanted else ""

    @property
    def loads_are_costly(self) -> bool:
        return self._loads.is_costly

    @property
    def load_seconds(self) -> float | None:
        """How long its last child took to become ready."""
        return self._loads.seconds

    @property
    def failed_starts(self) -> int:
        return self._children.failed_starts

    @property
    def trouble(self) -> str:
        """What keeps children from taking jobs, as a clause such as "a child could not start: ...", or ""."""
        return self._children.trouble

    @property
    def code_version(self) -> str:
        """That of the code which its children run, or "" until one has loaded it."""
        return self._versions.current

    def allow(self, children: int, warm: int) -> None:
        """Sets how many children with a model may exist at once, and how many are kept ready with no job."""
        self._most_children, self._warm = children, warm
        self._retire_misplaced()
        self._keep_warm_in(0)

    def note_queue(self, jobs: int) -> None:
        """This many queued jobs could start, on this worker or another."""
        self._loads.queued = jobs
        if not jobs and self._loads.is_costly:
            self._loads.note_waiting(0)

    @abstractmethod
    def shrink_to(self, slots: int) -> None:
        """Retires the children that this many slots do not need."""

    def keep_only(self, count: int) -> None:
        """Retires the idle children beyond those that this many jobs need."""
        self.shrink_to(count)
        self._owner.changed()

    def replace_children(self, app_spec: AppSpec) -> None:
        self._app_spec = app_spec
        self.close()

    def announce_stop(self) -> None:
        """Makes `stopping` true for every job, from now on."""
        self._worker_stopping, self._keeps_warm = True, False
        for child in self._children.living:
            if child.ready:
                child.process.send([messages.instruction(messages.STOPPING)])

    def close(self, *, now: bool = False) -> None:
        """Ends the present children once their jobs have ended, or `now`. The pool may start others later."""
        self._keeps_warm = False
        for child in self._children.living:
            child.must_exit = True
            (self._kill if now else self._retire)(child)

    @abstractmethod
    def _may_hold_another(self) -> bool:
        """Children that are loading, retiring or dying count too, since they all have their memory."""

    def _keep_warm_in(self, seconds: float) -> None:
        if self._warm_timer:
            self._warm_timer.cancel()
        self._warm_timer = self._loop.call_later(seconds, self._keep_warm) if self._warm else None

    def _keep_warm(self) -> None:
        children = self._children
        if self._keeps_warm and (lacking := self._warm - sum(not child.retiring for child in children.living)) > 0:
            if (pause := self._warm_after - time.monotonic()) <= 0:
                children.have_starting(len(children.starting) + lacking)
            if pause := max(pause, children.back_off):
                self._keep_warm_in(pause)

    def _note_idle_death(self, child: Child, cause: str) -> None:
        now = time.monotonic()
        if child.served or now - child.started_at > (self._loads.seconds or 0) + _EARLY_DEATH_SECONDS:
            self._warm_pause = 0
        self._warm_after = now + self._warm_pause
        self._warm_pause = min(2 * self._warm_pause or 0.5, _EARLY_DEATH_SECONDS)
        event(logging.WARNING, "child_died", f"an idle child of profile {self._profile} {cause}", profile=self._profile)

    def _retire_misplaced(self) -> None:
        """Retires the children whose devices are no longer this pool's."""
        if not self._gpus:
            return
        placements = list(self._gpus.placements)
        for child in sorted(self._children.living, key=lambda child: (child.retiring, not child.ready, not child.jobs)):
            if child.gpus in placements:
                placements.remove(child.gpus)
            elif not child.must_exit:
                child.must_exit = True
                self._retire(child)

    def _children_changed(self) -> None:
        if self._loads.may_have_model:
            self._keep_warm_in(0)
            self._loop.call_soon(self._on_children_changed)

    def _log_load(self, name: str, child: Child, what: str, **fields: object) -> None:
        if self._loads.may_have_model:
            message = f"a child of profile {self._profile} {what}{child.where}"
            event(logging.INFO, name, message, profile=self._profile, **fields)

    @abstractmethod
    def _launch(self, child: Child) -> ChildProcess: ...

    def _new_process(self, child: Child, *, with_activity_table: bool = False) -> ChildProcess:
        on_reports, on_gone = partial(self._on_reports, child), partial(self._on_gone, child)
        features = {"with_activity_table": with_activity_table, "with_permits": self._has_permits}
        inherited = child.grant.descriptors if child.grant else []
        app_spec = self._app_spec._replace(gpus=",".join(child.gpus)) if child.gpus else self._app_spec
        process = ChildProcess(
            app_spec, self._profile, self._mode, on_reports, on_gone, inherited=inherited, **features
        )
        self._log_load("child_loading", child, "is loading")
        self._children_changed()
        return process

    def _on_child_notice(self, child: Child, kind: int, body: bytes) -> None:
        """Takes the reports that are about the child itself, and not about a job."""
        if kind == messages.READY:
            self._note_ready(child, hook_seconds=float(body or 0))
            child.code_version = self._versions.current
            self._idle.watch()
            if self._worker_stopping:
                self.announce_stop()
        elif kind == messages.CLOSED and child.ready:
            # It is dead, though its programs may take a while yet to end. One that was not ready has failed to start.
            child.died_idle = not (child.retiring or child.jobs)
            child.retiring = child.must_exit = True
        elif kind == messages.CODE and not child.retiring:
            started_at = min((job.started_at for job in child.jobs.values()), default=child.started_at)
            if not self._versions.accept(Code.from_bytes(body), started_at):
                child.retiring = child.must_exit = True
        elif kind == messages.STEP:
            child.step = body.decode()
        elif kind == messages.BROKEN:
            child.error = body.decode()
        elif kind == messages.TRACEBACK:
            child.traceback = body.decode()

    def _note_ready(self, child: Child, hook_seconds: float) -> None:
        self._children.note_ready(child)
        seconds = time.monotonic() - child.started_at
        self._loads.note_load(seconds, hook_seconds, self._own_memory(child))
        self._log_load("child_loaded", child, f"has loaded in {seconds:.1f}s", seconds=round(seconds, 3))
        self._children_changed()

    def _note_job(self, child: Child, seconds: float) -> None:
        if self._loads.is_costly:
            self._loads.note_job(seconds)
        if not child.has_ended_job:
            child.has_ended_job = True
            self._loads.note_first_job(self._own_memory(child))

    def _own_memory(self, child: Child) -> int:
        """A fork's memory is mostly its parent's."""
        return child.memory() if self._app_spec.spec else 0

    def _forget(self, child: Child, cause: str) -> None:
        if child in self._open:
            self._open.remove(child)
        self._children.forget(child, cause)
        if child.died_idle and self._loads.has_model:
            self._note_idle_death(child, cause)
        self._children_changed()

    def _retire_ready(self) -> None:
        """The code has changed. Children that are still loading are compared with it when they are ready."""
        for child in self._children.living:
            if child.ready:
                child.must_exit = True
                self._retire(child)

    def _take_no_jobs(self, child: Child) -> None:
        self._recall(child)
        if child in self._open:
            self._open.remove(child)
            self._owner.changed()

    def _retire(self, child: Child) -> None:
        """The child takes no more jobs, and ends once it has none left but those that are stuck."""
        child.retiring = True
        self._take_no_jobs(child)
        self._keep_warm_in(0)
        if not child.stuck.issuperset(child.jobs):
            return
        if child.jobs or child.lingering or not child.ready:
            child.killed = True
            child.process.kill()
        else:
            child.process.ask_to_exit()

    def _kill(self, child: Child) -> None:
        self._recall(child)
        child.stuck.update(child.jobs)
        self._retire(child)
        child.killed = True
        child.process.kill()

    @abstractmethod
    def _recall(self, child: Child) -> None:
        """Takes back any reserved jobs that were sent to this child."""

    @abstractmethod
    def _on_reports(self, child: Child, reports: list[Report]) -> None: ...

    @abstractmethod
    def _on_gone(self, child: Child, cause: str) -> None: ...
