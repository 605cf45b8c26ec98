"""Finds the profile for a call that names no task object: by name, by capability, or in turn."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fleet.admin import views
from fleet.api.calls import Submitter
from fleet.api.profile import Profile
from fleet.client.job import Job
from fleet.client.wait_modes import WaitMode
from fleet.errors import BadArguments, ConfigError, UnknownProfile
from fleet.model import job_options
from fleet.util import checks

if TYPE_CHECKING:
    from fleet.api.app import Fleet


async def submit(
    waits: WaitMode,
    app: "Fleet",
    profile: str | None,
    task: str | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    capability: str | None,
    options: job_options.JobOptions,
) -> Job[Any]:
    if not isinstance(args, tuple | list):
        raise BadArguments(f"args must be a tuple, such as (x,), not a {type(args).__name__}")
    kwargs = {} if kwargs is None else kwargs
    if not isinstance(kwargs, Mapping) or not all(type(name) is str for name in kwargs):
        raise BadArguments("kwargs must be a dict from names to values")
    if (profile is None) == (capability is None):
        raise ConfigError("give either a profile or a capability")
    if capability is not None:
        if (found := await profile_for(waits, app, capability)) is None:
            raise UnknownProfile(f"no profile has the capability {capability!r}")
        profile, task = found.name, task or capability.lower()
    target = app.target(checks.name("a profile's name", profile), checks.exact_name("a task's name", task))
    return await Submitter(target, job_options.job_options(options)).submit(waits, args, kwargs)


async def profile_for(waits: WaitMode, app: "Fleet", capability: str) -> Profile | None:
    word = checks.text("a capability", capability).strip().lower()
    own = next((profile for profile in app.profiles.values() if word in profile.capabilities), None)
    return own or await waits.plan(app.backend, views.profile_for(app, word))


async def run_one(waits: WaitMode, app: "Fleet", profile: Profile | str | None, domain: str | None) -> Job[Any] | None:
    from fleet.inline import draining

    where = job_options.domain("the domain", domain)
    chosen = list(app.profiles.values()) if profile is None else [app.profiles[views.profile_name(profile)]]
    # Profiles take turns, so that one backlog does not keep the others waiting.
    for turn in range(app.drain_turn, app.drain_turn + len(chosen)):
        candidate = chosen[turn % len(chosen)]
        if candidate.tasks and (job := await draining.run_next(waits, candidate, where)):
            app.drain_turn = turn + 1
            return job
    return None


async def drain(waits: WaitMode, app: "Fleet", profile: Profile | str | None, domain: str | None) -> int:
    ran = 0
    while await run_one(waits, app, profile, domain):
        ran += 1
    return ran
