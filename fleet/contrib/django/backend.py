"""A backend for `django.tasks`, which came with Django 6. See docs/guides/django.md."""

import contextlib
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.tasks import Task, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, InvalidTaskBackend, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.urls import get_resolver
from django.utils import timezone

from fleet import ConfigError, Fleet, Job, JobNotFound, Profile, ResultNotKept, State
from fleet.contrib.django import startup, task_runs
from fleet.contrib.django.task_runs import HEADER, AnyResult, AnyTask, as_json, defined
from fleet.util.checks import known_options, suggestion

_OPTIONS = ("APP", "PROFILES", "DEFAULTS", "TASKS")
_SCHEDULE = ("cron", "every", "timezone")
# Django promises that a result's id is shorter than 64 characters, and Fleet's begin with the profile's name.
_LONGEST_PROFILE_NAME = 40

# The tasks that were defined after Django's set-up, which is all that a worker goes through.
_defined_late: set[str] = set()


class FleetBackend(BaseTaskBackend):
    """Each queue is a profile. A task is declared in all of them, since `using` may send it to any."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: AnyTask) -> None:
        """Django calls this as a task is defined, which makes it the moment to declare the task to Fleet."""
        super().validate_task(task)
        self._profile_of(task.queue_name)
        self.declare(task)

    def declare(self, task: AnyTask) -> None:
        name = task.module_path
        if name not in defined and apps.ready:
            _defined_late.add(name)
        if name not in defined or defined[name].func is not task.func:
            defined[name] = task
        for profile in self._profiles():
            if name not in profile.tasks:
                try:
                    profile.task(task_runs.function_for(task), **self._options_of(defined[name], profile))
                except ConfigError as error:
                    raise InvalidTask(f"TASKS[{self.alias!r}]: {error}") from None

    def enqueue(self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AnyResult:
        self.validate_task(task)
        args, kwargs, now, at = as_json(args), as_json(kwargs), timezone.now(), task.run_after
        if at and timezone.is_naive(at):
            at = timezone.make_aware(at, timezone.get_default_timezone())
        headers = {HEADER: task_runs.header_for(task, now)}
        declared = self._profile_of(task.queue_name).tasks[task.module_path]
        job = declared.options(priority=int(task.priority), at=at, headers=headers).submit(*args, **kwargs)
        result = task_runs.new_result(task, job.id, args, kwargs, now)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> AnyResult:
        with contextlib.suppress(JobNotFound, ResultNotKept):
            job = self.app.job(result_id)
            if any(job.id.startswith(f"{profile.name}:") for profile in self._profiles()):
                return _read_result(job)
        raise TaskResultDoesNotExist(result_id)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        try:
            profiles, named = self._profiles(), self._task_options()
        except InvalidTaskBackend as error:
            return [Error(str(error), id="fleet.E001")]
        found: list[CheckMessage] = []
        if self.app not in startup.set_up_apps:
            hint = f"End its module with {startup.PACKAGE}.setup(app)."
            found.append(Error(f"A worker of {self.options['APP']} would not set Django up.", hint, id="fleet.E002"))
        for profile in profiles:
            if len(profile.name) > _LONGEST_PROFILE_NAME:
                message = f"The name of profile {profile.name!r} makes result ids longer than Django allows."
                found.append(Error(message, f"Use at most {_LONGEST_PROFILE_NAME} characters.", id="fleet.E003"))
        # Views are where tasks are most often defined by mistake.
        if getattr(settings, "ROOT_URLCONF", None):
            get_resolver().url_patterns  # noqa: B018
        for name in sorted(_defined_late):
            if defined[name].backend == self.alias:
                message = f"Workers do not import task {name}, so its jobs would wait."
                found.append(Warning(message, "Define or import it in an installed app's tasks.py.", id="fleet.W001"))
        for name in sorted(named.keys() - defined.keys()):
            message = f"TASKS[{self.alias!r}] has options for {name!r}, which is no task{suggestion(name, defined)}"
            found.append(Warning(message, id="fleet.W002"))
        return found

    # Reading OPTIONS

    @cached_property
    def app(self) -> Fleet:
        try:
            known_options("OPTIONS", self.options, _OPTIONS)
        except ConfigError as error:
            raise self._invalid(str(error)) from None
        if not isinstance(path := self.options.get("APP"), str):
            raise self._invalid('OPTIONS needs an "APP" that names the Fleet app, such as "config.jobs:app"')
        try:
            app = pkgutil.resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise self._invalid(f"cannot load {path!r}: {error}") from error
        if not isinstance(app, Fleet):
            raise self._invalid(f"{path!r} is a {type(app).__name__}, not a Fleet")
        return app

    def _profile_of(self, queue_name: str) -> Profile:
        name = self._mapping("PROFILES").get(queue_name, queue_name)
        if name not in self.app.profiles:
            hint = suggestion(str(name), self.app.profiles)
            raise self._invalid(f"queue {queue_name!r} needs a profile {name!r}, which the app does not declare{hint}")
        return self.app.profiles[name]

    def _profiles(self) -> list[Profile]:
        """An empty QUEUES allows any queue."""
        return [
            self._profile_of(name) for name in sorted(self.queues or {*self.app.profiles, *self._mapping("PROFILES")})
        ]

    def _options_of(self, task: AnyTask, profile: Profile) -> dict[str, Any]:
        options = {**self._mapping("DEFAULTS"), **self._task_options().get(task.module_path, {})}
        # A schedule in every profile would run the task once in each.
        if task.backend != self.alias or self._profile_of(task.queue_name) is not profile:
            options = {name: value for name, value in options.items() if name not in _SCHEDULE}
        return options | {"name": task.module_path}

    def _task_options(self) -> dict[str, Mapping[str, Any]]:
        return {name: self._mapping(name, self._mapping("TASKS")) for name in self._mapping("TASKS")}

    def _mapping(self, name: str, within: Mapping[str, Any] | None = None) -> Mapping[str, Any]:
        if not isinstance(value := (within or self.options).get(name, {}), Mapping):
            raise self._invalid(f"{name!r} in OPTIONS must be a dict, not {type(value).__name__}")
        return value

    def _invalid(self, reason: str) -> InvalidTaskBackend:
        return InvalidTaskBackend(f"TASKS[{self.alias!r}]: {reason}")


def _read_result(job: Job[Any]) -> AnyResult:
    info = job.info()
    if info.task not in defined:
        raise JobNotFound(f"job {job.id} is not of a Django task")
    if info.state is not State.SUCCEEDED:
        try:
            return task_runs.stored_result(info, *job.arguments(), job.headers().get(HEADER))
        except JobNotFound:
            # Its arguments are gone if it has succeeded meanwhile.
            if (info := job.info()).state is not State.SUCCEEDED:
                raise
    return task_runs.stored_result(info, **job.result())


def declare_on_every_backend(modules: Iterable[ModuleType | None]) -> None:
    """`using(backend=...)` may send a task to Fleet from any other backend, so workers must know those tasks too."""
    # isinstance would evaluate a lazy proxy.
    found = [each for module in filter(None, modules) for each in vars(module).values() if issubclass(type(each), Task)]
    tasks = [*defined.values(), *found]
    for backend in task_backends.all():
        if isinstance(backend, FleetBackend):
            for task in tasks:
                backend.declare(task)
