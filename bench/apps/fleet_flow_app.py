"""fleet_app.py with flows, `map` and a stream, and with a second profile like its first."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

from bench.apps import fleet_app, tasks
from bench.apps.fleet_app import AIO, SETTINGS, app, declare_profile, profile, submit, task, through
from fleet import Step, group

__all__ = ["app", "call_chain", "fan_in", "fan_in_flow", "map_jobs", "stream", "submit"]

if AIO:
    new_loop = fleet_app.new_loop


def _declare(name: str, function: Any, *, in_other: bool = False) -> Any:
    async def coroutine(*arguments: Any) -> Any:
        return function(*arguments)

    return (_other if in_other else profile).task(coroutine if AIO else function, name=name, **SETTINGS)


def _nothing() -> None:
    pass


def _ticks(count: int, gap: float) -> Iterator[int]:
    for _ in range(count):
        if gap:
            time.sleep(gap * random.uniform(0.7, 1.3))
        yield time.monotonic_ns()


async def _async_ticks(count: int, gap: float) -> AsyncIterator[int]:
    for _ in range(count):
        if gap:
            await asyncio.sleep(gap * random.uniform(0.7, 1.3))
        yield time.monotonic_ns()


_other = declare_profile("other")
_link, _other_link = _declare("link", tasks.link), _declare("link", tasks.link, in_other=True)
_collect, _other_collect = _declare("collect", tasks.collect), _declare("collect", tasks.collect, in_other=True)
_other_start = _declare("start", _nothing, in_other=True)
if tasks.FEATURE == "stream":
    _stream: Any = profile.task(_async_ticks if AIO else _ticks, name="ticks", **SETTINGS)


def fan_in_flow(calls: Iterable[tuple[int, Any]], across: bool = False) -> Step[Any]:
    """A flow is kept in the profile of its first step. So with `across`, each start and each value changes profile."""
    steps = group(task.step(*call) for call in calls)
    flow: Step[Any] = _other_start.step().then(steps).then(_other_collect) if across else steps.then(_collect)
    return flow


def fan_in(calls: Sequence[tuple[int, Any]], across: bool = False) -> Any:
    return through(fan_in_flow(calls, across)).call()


def call_chain(numbers: Sequence[int], value: Any, across: bool = False) -> Any:
    flow = _link.step(value, numbers[0])
    for place, number in enumerate(numbers[1:], 1):
        flow = flow.then(_other_link if across and place % 2 else _link, number)
    return through(flow).call()


def map_jobs(numbers: Iterable[int], values: Iterable[Any]) -> Any:
    return through(task).map(numbers, values)


def stream(count: int, gap: float) -> Any:
    """Each item is the time at which it was yielded."""
    return through(_stream).stream(count, gap)
