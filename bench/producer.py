"""Submits jobs and reads their results, through one of the modules in apps/.

Each action is written once, as a coroutine. For a blocking library it never suspends, so it runs with no event loop.
"""

import asyncio
import importlib
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import redis

from bench.errors import BenchError
from bench.figures import Figures
from bench.payloads import is_answer, payload_of
from bench.server import Server
from bench.tally import Tally
from bench.work import Work

R = TypeVar("R")

# Untimed calls, which open connections and load scripts. They end early once they have taken this long.
_WARM_UP, _WARM_UP_SECONDS = 20, 0.05

# About how many results of a trial are checked.
_CHECKED = 30

# How many gaps a job may take to start.
_MOST_GAPS = 5000


def spread_ms(waits: Sequence[float]) -> Figures:
    """The first few are left out."""
    timed = waits[min(_WARM_UP, len(waits) // 2) :]
    return {"median_ms": statistics.median(timed), "p99_ms": statistics.quantiles(timed, n=100, method="inclusive")[98]}


class Producer:
    def __init__(self, module: str) -> None:
        work = Work.from_environment()
        self.app = importlib.import_module(module)
        self._loop = self.app.new_loop() if hasattr(self.app, "new_loop") else None
        self.server = Server(work.url, redis.Redis.from_url(work.url))
        self.tally, self._payload = Tally(Path(work.tally)), payload_of(work)
        self.values = self._payload.values(work.seed, work.size)
        self._checks = work.keeps_results and self._has("result")
        # Until it has freed a large block, glibc may return each payload's memory to the system, which would make the
        # rate of large submits a matter of luck.
        bytes(30_000_000)
        self._submitted = 0
        # By number, a sample of the jobs.
        self._handles: dict[int, Any] = {}
        # Redis takes memory for a command's statistics on its first use, which must not count as the jobs'.
        self.server.data_bytes()
        if self._has("connect"):
            self.finish(self.function("connect")())

    def finish(self, action: Coroutine[Any, Any, R]) -> R:
        if self._loop:
            return self._loop.run_until_complete(action)  # type: ignore[no-any-return]
        try:
            action.send(None)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        raise BenchError("a blocking library's function was suspended")

    async def fill(self, seconds: float) -> Figures:
        """Times single submits, and then batches if the library has them."""
        submit, batched = self.function("submit"), self._has("submit_many")

        async def singly() -> None:
            number, value = self.next_call()
            handle = await submit(number, value)
            if number % 17 == 0:
                self._handles[number] = handle

        room = self.tally.jobs // (3 if batched else 1)
        singles = await self.time_steps(singly, 1, seconds * (0.6 if batched else 1), room)
        figures = {f"submit_{name}": figure for name, figure in singles.items()}
        if batched:
            batch = self._payload.batch
            batches = await self.time_steps(lambda: self.queue(batch), batch, seconds, self.tally.jobs)
            figures |= {f"batch_{name}": figure for name, figure in batches.items()}
        return figures | {"jobs": self._submitted}

    async def queue(self, count: int, values: Mapping[int, Any] | None = None) -> None:
        """In the library's fastest way. `values` gives some jobs, by number, a value of their own."""
        for start in range(0, count, self._payload.batch):
            calls = [self.next_call() for _ in range(min(self._payload.batch, count - start))]
            if values is not None:
                calls = [(number, values[number]) for number, _ in calls]
            handles = await self._submit_many(calls)
            if self._checks and values is None:
                self._handles[calls[-1][0]] = handles[-1]

    async def check(self) -> None:
        """Reads some results of the jobs that have run."""
        if self._checks:
            numbers = [number for number in self._handles if self.tally.runs[number]]
            for number in numbers[:: len(numbers) // _CHECKED + 1]:
                self.check_results({number: await self.function("result")(self._handles[number])})

    async def one_at_a_time(self, name: str, seconds: float) -> Figures:
        """Times `call`, `dispatch` or `slot`."""
        act = self.function(name) if self._has(name) else self._submit_and_wait
        results: dict[int, tuple[int, Any]] = {}

        async def step() -> None:
            number, value = self.next_call()
            results[number % _CHECKED] = number, await act(number, value)

        figures = await self.time_steps(step, 1, seconds, self.tally.jobs)
        if name != "slot":
            self.check_results(
                {number: each.result if name == "dispatch" else each for number, each in results.values()}
            )
        return figures

    async def submit_then_read(self, count: int, seconds: float) -> Figures:
        """Times a batch of submits, followed by a wait for each result in turn."""
        result = self.function("result")
        results: dict[int, Any] = {}

        async def step() -> None:
            calls = [self.next_call() for _ in range(count)]
            values = [await result(handle) for handle in await self._submit_many(calls)]
            results.update((calls[at][0], values[at]) for at in range(0, count, count // _CHECKED + 1))

        figures = await self.time_steps(step, count, seconds, self.tally.jobs)
        self.check_results(results)
        return figures

    async def gather(self, count: int, seconds: float) -> Figures:
        submit = self.function("submit")

        def step() -> Awaitable[object]:
            return asyncio.gather(*(submit(*self.next_call()) for _ in range(count)))

        return await self.time_steps(step, count, seconds, self.tally.jobs)

    async def paced(self, count: int, gap_ms: int) -> Figures:
        """Submits each job once the last has started, and times from the call to the task's first line."""
        submit, waits = self.function("submit"), []
        for _ in range(count):
            (number, value), called = self.next_call(), time.monotonic_ns()
            await submit(number, value)
            self._await_start(number, gap_ms)
            waits.append((self.tally.starts[number] - called) / 1e6)
        return spread_ms(waits)

    async def read_each(self, items: Any, take: Callable[[Any], object]) -> None:
        """Reads an iterator of the library's, which is asynchronous if the library is."""
        if self._loop:
            async for item in items:
                take(item)
        else:
            for item in items:
                take(item)

    def _await_start(self, number: int, gap_ms: int) -> None:
        for _ in range(_MOST_GAPS):
            # Uneven, so that submits do not fall into step with a worker's poll.
            time.sleep(gap_ms * random.uniform(0.7, 1.3) / 1000)
            if self.tally.runs[number]:
                return
        raise BenchError(f"job {number} did not start")

    async def time_steps(self, step: Callable[[], Awaitable[object]], jobs: int, seconds: float, room: int) -> Figures:
        """Repeats a step of that many jobs for that long, or until no more of the first `room` jobs are left."""
        if jobs == 1:
            await self._repeat(step, _WARM_UP, _WARM_UP_SECONDS)
        memory, redis_cpu, own_cpu = self.server.data_bytes(), self.server.cpu_seconds(), time.process_time()
        steps, took = await self._repeat(step, (room - self._submitted) // jobs, seconds)
        return {
            "rate": steps * jobs / took,
            "producer_us": (time.process_time() - own_cpu) / (steps * jobs) * 1e6,
            "redis_us": (self.server.cpu_seconds() - redis_cpu) / (steps * jobs) * 1e6,
            "bytes": (self.server.data_bytes() - memory) / (steps * jobs),
        }

    @staticmethod
    async def _repeat(step: Callable[[], Awaitable[object]], most: int, seconds: float) -> tuple[int, float]:
        steps, took, start = 0, 0.0, time.perf_counter()
        while steps < most and took < seconds:
            await step()
            steps, took = steps + 1, time.perf_counter() - start
        return steps, took

    async def _submit_many(self, calls: list[tuple[int, Any]]) -> Any:
        if self._has("submit_many"):
            return await self.function("submit_many")(calls)
        submit = self.function("submit")
        return [await submit(*call) for call in calls]

    async def _submit_and_wait(self, number: int, value: Any) -> Any:
        return await self.function("result")(await self.function("submit")(number, value))

    def next_call(self) -> tuple[int, Any]:
        number, self._submitted = self._submitted, self._submitted + 1
        return number, self.values[number % len(self.values)]

    def check_results(self, results: Mapping[int, Any]) -> None:
        for number, result in results.items():
            if not is_answer(result, self.values[number % len(self.values)]):
                raise BenchError(f"job {number} gave a wrong result: {result!r:.200}")

    def _has(self, name: str) -> bool:
        return hasattr(self.app, name)

    def function(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        function = getattr(self.app, name)

        async def blocking(*arguments: Any, **options: Any) -> Any:
            return function(*arguments, **options)

        return function if self._loop else blocking
