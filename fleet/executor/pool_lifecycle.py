"""The life of a pool's children: launching, retiring and killing them. pool.py gives them their jobs."""

import asyncio
from abc import abstractmethod
from functools import partial
from typing import NamedTuple

from fleet.executor.base import ExecutorOwner, JobExecutor
from fleet.executor.child_process import AppSpec, ChildProcess
from fleet.executor.code_versions import Versions
from fleet.executor.messages import Report
from fleet.executor.pool_children import Child, Children, IdleChildren
from fleet.model.definitions import ProfileDef
from fleet.util.host import reuse_large_buffers

DEFAULT_GRACE = 25.0
DEFAULT_MAX_IDLE = 300.0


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


class ChildLifecycle(JobExecutor):
    def __init__(self, config: PoolConfig, owner: ExecutorOwner) -> None:
        self._app_spec, profile, _, self._limits, _ = config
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
        self._children = Children(profile.name, self._launch, self._idle.shrink_larger_pools)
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

    def close(self, *, now: bool = False) -> None:
        """Ends the present children once their jobs have ended, or `now`. The pool may start others later."""
        for child in self._children.living:
            (self._kill if now else self._retire)(child)

    @abstractmethod
    def _launch(self, child: Child) -> ChildProcess: ...

    def _new_process(self, child: Child, *, with_activity_table: bool = False) -> ChildProcess:
        on_reports, on_gone = partial(self._on_reports, child), partial(self._on_gone, child)
        features = {"with_activity_table": with_activity_table, "with_permits": self._has_permits}
        return ChildProcess(self._app_spec, self._profile, self._mode, on_reports, on_gone, **features)

    def _retire_ready(self) -> None:
        """The code has changed. Children that are still loading are compared with it when they are ready."""
        for child in self._children.living:
            if child.ready:
                self._retire(child)

    def _retire(self, child: Child) -> None:
        """The child takes no more jobs, and ends once it has none left but those that are stuck."""
        child.retiring = True
        self._recall(child)
        if child in self._open:
            self._open.remove(child)
            self._owner.changed()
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
