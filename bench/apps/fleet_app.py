"""Fleet, on the executor that $BENCH_EXECUTOR names. With the async one, the producer uses `.aio`."""

import asyncio
import os
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from bench.apps import tasks
from bench.apps.tasks import FEATURE, WORK
from bench.work import BATCH_JOBS, BUDGET, DELAY_SECONDS, KEYS, SLEEP_SECONDS, WINDOW_ITEMS
from fleet import Fleet, Profile, Quota, Window, current_job

_EXECUTOR: Any = os.environ["BENCH_EXECUTOR"]
AIO = _EXECUTOR == "async"
through: Callable[[Any], Any] = attrgetter("aio") if AIO else lambda target: target
if AIO:
    new_loop = asyncio.new_event_loop

# The default executor has the README's profile and task. The others have a budget that leaves their slots the limit.
# With a timeout, `dispatch` would run the task in a child.
_README = _EXECUTOR == "process"
SETTINGS: dict[str, Any] = {"timeout": 30, "retries": 3} if _README and FEATURE != "dispatch" else {}

# With weights the budget is so many times as large, so that as many jobs run at once. No quota is ever used up.
_HEAVIEST = 4 if FEATURE in ("weight", "weights") else 1
_QUOTA = {"quota": "requests", "costs": "tokens", "spent": "tokens"}.get(FEATURE)
_KEYS = WORK.count(KEYS)


def _tokens(number: int, value: Any) -> dict[str, float]:
    return {"tokens": 500 + number % 997}


_BY_FEATURE: dict[str, dict[str, Any]] = {
    "unkept": {"keep_result": 0},
    "keys": {"key": lambda number, value: number % _KEYS},
    "retries": {"retries": 1, "retry_delay": 0},
    "weight": {"weight": _HEAVIEST},
    "weights": {"weight": lambda number, value: 1 + number % 97 % _HEAVIEST},
    "costs": {"cost": _tokens},
    "spent": {"cost": _tokens},
}
SETTINGS |= _BY_FEATURE.get(FEATURE, {})

# A job's options, by its number.
OPTIONS: dict[str, Callable[[int], dict[str, Any]]] = {
    "priorities": lambda number: {"priority": tasks.priority(number)},
    "delays": lambda number: {"delay": DELAY_SECONDS},
    "unique": lambda number: {"unique": str(number)},
}


def _checkpoint(number: int, value: Any) -> Any:
    current_job().checkpoint(value)  # type: ignore[union-attr]
    return tasks.plain(number, value)


async def _async_checkpoint(number: int, value: Any) -> Any:
    await current_job().aio.checkpoint(value)  # type: ignore[union-attr]
    return tasks.plain(number, value)


def _spend(number: int, value: Any) -> Any:
    current_job().spent(tokens=400)  # type: ignore[union-attr]
    return tasks.plain(number, value)


async def _async_spend(number: int, value: Any) -> Any:
    return _spend(number, value)


def _each(calls: list[tuple[int, Any]]) -> list[Any]:
    return [tasks.plain(*call) for call in calls]


async def _async_each(calls: list[tuple[int, Any]]) -> list[Any]:
    return _each(calls)


def _consume(window: Window[tuple[int, Any]]) -> None:
    for item in window.items:
        tasks.plain(*item)


def declare_profile(name: str) -> Profile:
    budget = BUDGET if FEATURE == "budget" else 4 if _README else 1024
    quotas = {_QUOTA: Quota(10**12, per=60)} if _QUOTA else {}
    return app.profile(name, budget=budget * _HEAVIEST, quotas=quotas, executor=_EXECUTOR)


app = Fleet(WORK.url)
profile = declare_profile("bench")
_FUNCTIONS = {"checkpoints": (_checkpoint, _async_checkpoint), "spent": (_spend, _async_spend)}
_plain, _coroutine = _FUNCTIONS.get(FEATURE, (tasks.plain, tasks.coroutine))
task = profile.task(_coroutine if AIO else _plain, name="job", **SETTINGS)
_calls, _options = through(task), OPTIONS.get(FEATURE)
call, dispatch = _calls.call, _calls.dispatch


def submit(number: int, value: Any) -> Any:
    return (_calls.options(**_options(number)) if _options else _calls).submit(number, value)


def submit_many(calls: Sequence[tuple[int, Any]]) -> Any:
    return (_calls.options(**_options(calls[0][0])) if _options else _calls).submit_many(calls)


def result(job: Any) -> Any:
    return through(job).result()


def _slot(number: int, value: Any) -> None:
    with profile.slot():
        pass


async def _async_slot(number: int, value: Any) -> None:
    async with profile.slot():
        pass


slot = _async_slot if AIO else _slot

if FEATURE == "unique":
    # The jobs of one batch would have one value.
    del submit_many
elif FEATURE == "schedules":
    del submit_many, result

    def submit(number: int, value: Any) -> Any:
        return through(app.schedules).put(f"tenant-{number}", task, (number, value), cron="0 9 * * *")
elif FEATURE == "windows":
    del result
    _windows = through(profile.window(_consume, max_items=WORK.count(WINDOW_ITEMS), quiet=DELAY_SECONDS))

    def submit(number: int, value: Any) -> Any:
        return _windows.add(number % KEYS, (number, value), id=number)

    def submit_many(calls: Sequence[tuple[int, Any]]) -> Any:
        return _windows.add_many(calls[0][0], calls, ids=[number for number, _ in calls])
elif FEATURE == "batch":
    _batch: Any = profile.batch(name="batch", max_size=WORK.count(BATCH_JOBS), max_wait=0.005, **SETTINGS)
    _batched = through(_batch(_async_each if AIO else _each))

    def submit(number: int, value: Any) -> Any:
        return _batched.submit((number, value))

    def submit_many(calls: Sequence[tuple[int, Any]]) -> Any:
        return _batched.submit_many([(call,) for call in calls])
elif FEATURE == "isolation":
    _flooded = app.profile("flooded", budget=BUDGET, executor=_EXECUTOR).task(tasks.sleep)

    def submit_many(calls: Sequence[tuple[int, Any]]) -> Any:
        """The batches are the flood."""
        return through(_flooded).submit_many([(number, SLEEP_SECONDS) for number, _ in calls])
