"""A producer fills an empty Redis, and then the workers drain it. Both are timed."""

import bisect
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench.errors import BenchError
from bench.figures import Figures
from bench.producer import Producer
from bench.tally import Tally
from bench.trial import Trial, Workers

# Nanoseconds that are not timed after the first job and each process's start, while threads and connections come up.
_WARM_UP = 200_000_000

# A process that comes up during the timing starts the clock again, at most this often.
_RESTARTS = 30

# The share of the jobs that are left when timing ends at the latest, so that every worker has work to the end.
_TAIL = 0.05

# A queue that ran out too soon is filled again, for this many times as long.
_GROWTH, _TRIES = 3, 3

# By trial, the seconds of filling that were enough, so that later rounds start from them.
_enough: dict[tuple[str, str, str, int], float] = {}


@dataclass(frozen=True)
class Span:
    """The timed part of a drain, in the tally's nanoseconds."""

    since: int
    until: int
    figures: Figures


def fill(trial: Trial) -> Figures:
    trial.begin()
    with trial.producer() as producer:
        return producer.run(Producer.fill, trial.seconds)


def put_schedules(trial: Trial) -> Figures:
    """A larger size puts more of them, by going on for longer."""
    return fill(replace(trial, seconds=trial.seconds * trial.work.count(1)))


def drain(
    trial: Trial,
    workers: int | None = None,
    judge: Callable[[Tally, Span], Figures] | None = None,
    most: int | None = None,
) -> Figures:
    """`judge` adds figures from the jobs' own records, and `most` bounds the jobs that are queued."""
    if trial.contender.is_command:
        # A command queues too few jobs to drain.
        return fill(trial)
    key = trial.contender.name, trial.work.feature, trial.work.payload, trial.work.size
    # Fleet runs jobs far faster than one thread can submit them singly, and unique jobs have no batches.
    first_try = trial.seconds * (6 if trial.work.feature == "unique" and not trial.contender.is_peer else 1)
    for _ in range(_TRIES):
        tally, seconds = trial.begin(most), _enough.get(key, first_try)
        # Only the workers go by way of a proxy.
        with trial.at(trial.server.url).producer() as producer:
            filled = producer.run(Producer.fill, seconds)
            with trial.workers(tally, workers) as running:
                span = timed_span(trial, running, int(filled["jobs"]))
                producer.run(Producer.check)
        if span:
            return filled | span.figures | trial.server.script_ms() | (judge(tally, span) if judge else {})
        _enough[key] = seconds * _GROWTH
    raise BenchError(f"even {filled['jobs']:,} jobs were gone too soon to be timed")


def timed_span(trial: Trial, workers: Workers, jobs: int) -> Span | None:
    """Waits while the workers drain that many jobs for the trial's time. None if they lasted under a third of it."""
    tally, last = workers.tally, int(jobs * (1 - _TAIL))

    def reached(moment: int) -> bool:
        return time.monotonic_ns() > moment or tally.done(jobs) >= last

    def is_over(since: int) -> bool:
        return reached(since + int(trial.seconds * 1e9)) or tally.last_import > since

    def reading() -> tuple[int, float, float]:
        return tally.done(jobs), trial.server.cpu_seconds(), workers.cpu_seconds()

    workers.await_that(lambda: tally.done(jobs), "no job had started")
    first = time.monotonic_ns()
    for _ in range(_RESTARTS):
        workers.await_that(lambda: reached(max(first, tally.last_import) + _WARM_UP), "processes were still starting")
        since, before = time.monotonic_ns(), reading()
        workers.await_that(partial(is_over, since), "the clock stood still")
        if tally.last_import < since:
            break
    else:
        raise workers.programs[0].failure("the workers kept starting processes")
    until, after = time.monotonic_ns(), reading()
    starts = sorted(filter(None, tally.starts[:jobs]))
    if len(starts) >= last:
        until = min(until, starts[last - 1])
    timed, seconds = bisect.bisect(starts, until) - bisect.bisect(starts, since), (until - since) / 1e9
    if seconds < trial.seconds / 3:
        return None
    if not timed:
        raise workers.programs[0].failure("the workers stood still")
    done, redis_cpu, worker_cpu = (late - early for early, late in zip(before, after, strict=True))
    figures = {"rate": timed / seconds, "redis_us": redis_cpu / done * 1e6, "worker_us": worker_cpu / done * 1e6}
    return Span(since, until, figures)
