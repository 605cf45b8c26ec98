"""How long a job that turns slow among short ones delays the others, while a slot is free for them."""

from functools import partial
from itertools import accumulate
from random import Random

from bench.figures import Figures
from bench.producer import Producer
from bench.trial import Trial

_BATCHES, _JOBS, _SLOW_SECONDS = 6, 3000, 0.25

# These sleep a little, so that every slot has its child or thread before anything is timed.
_WARM_UP = 64


def slow_job(trial: Trial) -> Figures:
    """One job of each batch is slow, so another slot is always free. In the last batch it is near the end."""
    rng, tally = Random(trial.work.seed), trial.begin(_WARM_UP + _BATCHES * _JOBS)
    places = [*(rng.randrange(_JOBS // 4, _JOBS - 10) for _ in range(_BATCHES - 1)), _JOBS - 10]
    delays = []
    with trial.workers(tally) as workers, trial.producer() as producer:
        producer.run(Producer.queue, _WARM_UP)
        workers.await_jobs(_WARM_UP)
        workers.await_rest()
        for first, place in zip(range(_WARM_UP, tally.jobs, _JOBS), places, strict=True):
            numbers, slow = range(first, first + _JOBS), first + place
            producer.run(Producer.queue, _JOBS, dict.fromkeys(numbers, 0.0) | {slow: _SLOW_SECONDS})
            workers.await_that(partial(all, tally.ends[first : numbers.stop]), "jobs were left")
            delays.append(longest_delay(tally.starts[first : numbers.stop].tolist(), place))
    return {"delay_ms": max(delays) / 1e6}


def longest_delay(starts: list[int], slow: int) -> int:
    """A job is delayed from when the slow one has started, and either a later job has or no other is starting."""
    overtaken = list(accumulate(reversed(starts), min))[::-1]
    in_time = sorted(starts)
    previous = dict(zip(in_time[1:], in_time, strict=False))
    return max(
        start - max(starts[slow], min(later, previous.get(start, start)))
        for start, later in zip(starts, overtaken, strict=True)
    )
