"""`app.schedules`: schedules that are made at run time, each with its own arguments."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from typing import Any, Unpack

from fleet.admin.jobs import Page
from fleet.admin.schedules import delete_schedule, describe, get_schedule, list_schedules, put_schedule
from fleet.api import routing
from fleet.api.profile import Profile, profile_name
from fleet.api.task import Calls
from fleet.client.backend import Backend
from fleet.client.submitter import Submitter
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.errors import ConfigError
from fleet.model.job_options import JobOptions, Label, label
from fleet.model.schedule import TIMING_CHECKS, ScheduleInfo, make_schedule
from fleet.util import checks
from fleet.util.checks import Duration


class Schedules:
    """A name is any text, whole number or UUID, and is unique in the app's namespace."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def aio(self) -> "AsyncSchedules":
        return AsyncSchedules(self._backend)

    def put(
        self,
        name: Label,
        task: Calls[..., Any] | str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        timezone: str | tzinfo | None = None,
        profile: Profile | str | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        """Makes or replaces a schedule. If its `cron` and `timezone`, or `every`, are as before, so is its next tick.

        Each tick's job gets the `options`. Without the task's code, give its name, and its `profile`.
        """
        timing = {"cron": cron, "every": every, "timezone": timezone}
        run_blocking(_put(BLOCKING, self._backend, name, task, args, kwargs, timing, profile, options))

    def get(self, name: Label) -> ScheduleInfo | None:
        """The schedule that was put under this name, if there is one."""
        return run_blocking(_get(BLOCKING, self._backend, name))

    def delete(self, name: Label) -> bool:
        """Returns whether a schedule was put under this name. The jobs that it has queued still run."""
        return run_blocking(_delete(BLOCKING, self._backend, name))

    def list(
        self, profile: Profile | str | None = None, limit: int = 50, cursor: str | None = None
    ) -> Page[ScheduleInfo]:
        """A page of the schedules, declared ones too, by profile and then by name."""
        return run_blocking(_list(BLOCKING, self._backend, profile, limit, cursor))


class AsyncSchedules:
    """`app.schedules.aio`: the same calls, to await."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def put(
        self,
        name: Label,
        task: Calls[..., Any] | str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        timezone: str | tzinfo | None = None,
        profile: Profile | str | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        timing = {"cron": cron, "every": every, "timezone": timezone}
        await _put(AWAITING, self._backend, name, task, args, kwargs, timing, profile, options)

    async def get(self, name: Label) -> ScheduleInfo | None:
        return await _get(AWAITING, self._backend, name)

    async def delete(self, name: Label) -> bool:
        return await _delete(AWAITING, self._backend, name)

    async def list(
        self, profile: Profile | str | None = None, limit: int = 50, cursor: str | None = None
    ) -> Page[ScheduleInfo]:
        return await _list(AWAITING, self._backend, profile, limit, cursor)


# The logic that the blocking calls share with their `.aio` twins


def _id(name: object) -> str:
    return label("a schedule's name", name)


def _submitter(backend: Backend, task: object, profile: Profile | str | None) -> Submitter:
    if isinstance(task, str) != (profile is not None):
        raise ConfigError("give a schedule either a task, or the name of one with profile=")
    if profile is not None:
        return Submitter(backend, routing.named_task(backend, profile_name(profile), task), {})
    if not isinstance(task, Calls):
        raise ConfigError(f"a schedule takes a task that @profile.task has made, not {task!r}")
    if task._submitter.backend is not backend:
        raise ConfigError(f"task {task._submitter.task.name!r} belongs to another app")
    return task._submitter


async def _put(
    waits: WaitMode,
    backend: Backend,
    name: Label,
    task: object,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    timing: Mapping[str, object],
    profile: Profile | str | None,
    options: JobOptions,
) -> None:
    schedule_id, owner = _id(name), f"schedule {name!r}"
    checks.known_options(owner, options, [*JobOptions.__annotations__, *timing, "args", "kwargs", "profile"])
    submitter = _submitter(backend, task, profile).with_options(options)
    if "at" in submitter.options:
        raise ConfigError(f"{owner} cannot have at=, which is one moment; delay= starts each job later than its tick")
    if "id" in submitter.options:
        raise ConfigError(f"{owner} cannot have id=, which names one job; unique= keeps its jobs from piling up")
    if (schedule := make_schedule(owner, **checks.options(owner, timing, TIMING_CHECKS))) is None:
        raise ConfigError(f"{owner} needs cron= or every=")
    await waits.plan(
        backend, put_schedule(submitter, schedule_id, schedule, args, routing.checked_kwargs(args, kwargs))
    )


async def _get(waits: WaitMode, backend: Backend, name: Label) -> ScheduleInfo | None:
    found = await waits.plan(backend, get_schedule(backend, _id(name)))
    return describe(backend, *found) if found else None


async def _delete(waits: WaitMode, backend: Backend, name: Label) -> bool:
    return await waits.plan(backend, delete_schedule(backend, _id(name)))


async def _list(
    waits: WaitMode, backend: Backend, profile: Profile | str | None, limit: int, cursor: str | None
) -> Page[ScheduleInfo]:
    chosen = None if profile is None else profile_name(profile)
    page = await waits.plan(backend, list_schedules(backend, chosen, limit, cursor))
    return Page([describe(backend, *each) for each in page], page.cursor)
