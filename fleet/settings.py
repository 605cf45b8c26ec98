"""What users may set on a profile and on a task, with the defaults."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from fleet import checks
from fleet.checks import Duration
from fleet.errors import ConfigError

DEFAULT_LEASE = 30.0
MIN_LEASE = 0.2
DEFAULT_MAX_PAYLOAD = 16 * 1024 * 1024

ExecutorName = Literal["process", "thread", "async"]


class ProfileOptions(TypedDict, total=False):
    max_queue: int | None
    lease: Duration
    executor: ExecutorName | None
    capabilities: Iterable[str]
    keep_dead: Duration


class TaskOptions(TypedDict, total=False):
    name: str
    max_crashes: int
    keep_result: Duration


@dataclass(frozen=True, slots=True)
class ProfileSettings:
    """A profile as its code declares it. Durations are in seconds."""

    budget: int
    max_queue: int | None = None
    lease: float = DEFAULT_LEASE
    executor: ExecutorName | None = None
    capabilities: tuple[str, ...] = ()
    keep_dead: float = 14 * 86400


@dataclass(frozen=True, slots=True)
class TaskSettings:
    name: str
    max_crashes: int = 3
    keep_result: float = 3600


def profile_settings(profile: str, budget: object, options: ProfileOptions) -> ProfileSettings:
    owner = f"profile {profile!r}"
    checks.known_options(owner, options, [*ProfileOptions.__annotations__, "budget"])
    if budget is None:
        raise ConfigError(f"{owner} needs a budget: how many of its jobs may run at once in the fleet")
    default = ProfileSettings(budget=1)
    max_queue = options.get("max_queue")
    executor = options.get("executor")
    if executor is not None and executor not in get_args(ExecutorName):
        hint = checks.suggestion(str(executor), get_args(ExecutorName))
        raise ConfigError(f"{owner}: there is no executor {executor!r}{hint}")
    capabilities = options.get("capabilities", ())
    if isinstance(capabilities, str):
        capabilities = [capabilities]
    return ProfileSettings(
        budget=checks.count(f"{owner}: budget", budget, 1),
        max_queue=None if max_queue is None else checks.count(f"{owner}: max_queue", max_queue, 0),
        lease=checks.interval(
            f"{owner}: lease", options.get("lease", default.lease), default.lease, MIN_LEASE
        ),
        executor=executor,
        capabilities=tuple(dict.fromkeys(checks.name(f"{owner}: a capability", c) for c in capabilities)),
        keep_dead=checks.seconds(f"{owner}: keep_dead", options.get("keep_dead", default.keep_dead), 1),
    )


def task_settings(function_name: str, options: TaskOptions) -> TaskSettings:
    name = checks.exact_name("a task's name (set one with name=)", options.get("name", function_name))
    owner = f"task {name!r}"
    checks.known_options(owner, options, TaskOptions.__annotations__)
    default = TaskSettings(name)
    return TaskSettings(
        name=name,
        max_crashes=checks.count(f"{owner}: max_crashes", options.get("max_crashes", default.max_crashes), 1),
        keep_result=checks.seconds(f"{owner}: keep_result", options.get("keep_result", default.keep_result)),
    )
