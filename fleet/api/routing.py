"""Submits a job without its task object: by the profile's name, or by a capability."""

from collections.abc import Mapping, Sequence
from typing import Any

from fleet.admin.profiles import profile_with_capability
from fleet.client.backend import Backend
from fleet.client.job import Job
from fleet.client.submitter import Submitter
from fleet.client.wait_modes import WaitMode
from fleet.errors import BadArguments, ConfigError, UnknownProfile
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.model.job_options import JobOptions, job_options
from fleet.util import checks


async def submit(
    waits: WaitMode,
    backend: Backend,
    profile: str | None,
    task: str | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    capability: str | None,
    options: JobOptions,
) -> Job[Any]:
    kwargs = checked_kwargs(args, kwargs)
    if (profile is None) == (capability is None):
        raise ConfigError("give either a profile or a capability")
    if capability is not None:
        if (found := await profile_for(waits, backend, capability, for_work=True)) is None:
            raise UnknownProfile(f"no profile has the capability {capability!r}")
        profile, task = found.name, task or capability.lower()
    return await Submitter(backend, named_task(backend, profile, task), job_options(options)).submit(
        waits, args, kwargs
    )


def named_task(backend: Backend, profile: object, task: object) -> TaskDef:
    return backend.registry.task(checks.name("a profile's name", profile), checks.exact_name("a task's name", task))


def checked_kwargs(args: object, kwargs: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """For a call whose arguments are given as `args=` and `kwargs=`."""
    if not isinstance(args, tuple | list):
        raise BadArguments(f"args must be a tuple, such as (x,), not {type(args).__name__}")
    kwargs = {} if kwargs is None else kwargs
    if not isinstance(kwargs, Mapping) or not all(type(name) is str for name in kwargs):
        raise BadArguments("kwargs must be a dict from names to values")
    return kwargs


async def profile_for(
    waits: WaitMode, backend: Backend, capability: str, *, for_work: bool = False
) -> ProfileDef | None:
    word = checks.text("a capability", capability).strip().lower()
    own = next((each for each in backend.registry.profiles.values() if word in each.settings.capabilities), None)
    return own or await waits.plan(backend, profile_with_capability(backend, word, for_work=for_work))
